import { render } from "preact";
import { probe } from "./probe.ts";

render(<output>{JSON.stringify(await probe().catch(String))}</output>, document.body);
