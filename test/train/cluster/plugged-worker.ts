// A user's worker script, which takes a moment over its plugin before it serves.
import { serveWorker } from "../../../src/index.ts";

await new Promise((resolve) => setTimeout(resolve, 200));
await import("../../../examples/snake.ts");
serveWorker();
