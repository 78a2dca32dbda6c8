import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { normalizePath } from "vite";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

// A software adapter takes seconds to compile one kernel, and shares its cores with the other files.
const timeoutMs = 240_000;

/**
 * `npm run test:long` runs these first, one at a time. The faults race a clock, so they have nothing alongside.
 * real-devices.test.ts is here because it calls `vi.mock`, which cannot reach a module that Deno has loaded itself.
 */
const ALONE = ["test/**/*faults.test.ts", "test/**/real-devices.test.ts"];

/** Layouts in combination, runs cut off again and again, the lab, and the installed package. See `npm run test:long`. */
const LONG = ["test/**/*.long.test.ts", "test/package/*.test.ts"];

/** Started first, so that the short files fill in around them. */
const LONGEST = ["test/kernels/kernels.test.ts", "test/parallel/gradients.test.ts", "test/demo/course.long.test.ts"];

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isLong = ({ moduleId }: TestSpecification): number => Number(LONGEST.some((path) => moduleId.endsWith(path)));
    return (await super.sort(files)).sort((a, b) => isLong(b) - isLong(a));
  }
}

/** Deno imports src/ itself, from its cache. Vitest's own loader would take over a second more for each test file. */
const server = { deps: { external: [new RegExp(`^${RegExp.escape(normalizePath(import.meta.dirname))}/src/`)] } };

const caches = process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");

export default defineConfig({
  test: {
    testTimeout: timeoutMs,
    hookTimeout: timeoutMs,
    sequence: { sequencer: LongestFirst },
    env: {
      // Without this variable, which containers lack, Mesa prints an error for every adapter request.
      XDG_RUNTIME_DIR: process.env.XDG_RUNTIME_DIR ?? tmpdir(),
      // Lavapipe spends longer optimising a kernel than a test spends running it.
      GALLIVM_PERF: process.env.GALLIVM_PERF ?? "nopt",
      // Commands under test get an empty XDG_CACHE_HOME, which would have them compile every module and shader anew.
      DENO_DIR: process.env.DENO_DIR ?? join(caches, "deno"),
      MESA_SHADER_CACHE_DIR: process.env.MESA_SHADER_CACHE_DIR ?? caches,
    },
    projects: [
      // One file leaves cores idle while it waits for readbacks, or compiles on one thread.
      {
        extends: true,
        test: { name: "together", include: ["test/**/*.test.ts"], exclude: [...ALONE, ...LONG], maxWorkers: 3, server },
      },
      { extends: true, test: { name: "alone", include: ALONE, maxWorkers: 1, sequence: { groupOrder: 1 } } },
      {
        extends: true,
        test: {
          name: "long",
          include: LONG,
          maxWorkers: 3,
          server,
          sequence: { groupOrder: 2 },
          globalSetup: "test/demo/serve-lab.ts",
          // These models are tiny, and handing their dispatches to lavapipe's threads costs more than it saves.
          env: { LP_NUM_THREADS: "0" },
        },
      },
    ],
  },
});
