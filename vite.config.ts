import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";

export default defineConfig({
  root: fileURLToPath(new URL("demo", import.meta.url)),
  // Relative URLs let any static host serve the lab from any folder.
  base: "./",
  oxc: { jsx: { runtime: "automatic", importSource: "preact" } },
  worker: { format: "es" },
  // Vite's scan stops at `new Worker`. Finding a worker's packages only once it starts would reload the page mid-run.
  optimizeDeps: { entries: ["index.html", "**/*worker.ts", "../src/**/*worker.ts"] },
  build: { outDir: "../dist/demo", emptyOutDir: true },
});
