import { tmpdir } from "node:os";
import process from "node:process";
import { defineConfig } from "vitest/config";

// A software adapter takes seconds to compile one kernel.
const timeoutMs = 120_000;

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // A software adapter already uses every core.
    fileParallelism: false,
    testTimeout: timeoutMs,
    hookTimeout: timeoutMs,
    // Without this variable, which containers lack, Mesa prints an error for every adapter request.
    env: { XDG_RUNTIME_DIR: process.env.XDG_RUNTIME_DIR ?? tmpdir() },
  },
});
