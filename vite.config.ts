import { fileURLToPath } from "node:url";
import { defineConfig, normalizePath } from "vite";
import { course } from "./scripts/course/plugin.ts";

const pathOf = (relative: string): string => normalizePath(fileURLToPath(new URL(relative, import.meta.url)));

export default defineConfig({
  root: pathOf("demo"),
  // Relative URLs let any static host serve the lab from any folder.
  base: "./",
  plugins: [course(pathOf(".").replace(/\/$/, ""))],
  oxc: { jsx: { runtime: "automatic", importSource: "preact" } },
  worker: { format: "es" },
  // Vite's scan stops at `new Worker`. Finding a worker's packages only once it starts would reload the page mid-run.
  optimizeDeps: { entries: ["*.html", "**/*worker.ts", "../src/**/*worker.ts"] },
  build: {
    outDir: "../dist/demo",
    emptyOutDir: true,
    rolldownOptions: {
      // Importing src/ has no effects. Saying so keeps the benchmark, which src/index.ts exports, out of the first page.
      treeshake: { moduleSideEffects: (id) => (normalizePath(id).startsWith(`${pathOf("src")}/`) ? false : undefined) },
    },
  },
});
