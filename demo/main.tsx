import { render } from "preact";
import { followAddress } from "./experiment/address.ts";
import { App } from "./shell/app.tsx";
import { probeWebGpu } from "./shell/webgpu.ts";

await probeWebGpu();
followAddress();
render(<App />, document.querySelector("#lab") ?? document.body);
