import { render } from "preact";
import { followAddress } from "./experiment/address.ts";
import { App } from "./shell/app.tsx";
import { probeWebGpu } from "./shell/webgpu.ts";

await probeWebGpu();
followAddress();
// A browser would leave the page, and any run on it, to show a file that is dropped on it.
for (const type of ["dragover", "drop"] as const) {
  addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
render(<App />, document.querySelector("#lab") ?? document.body);
