import { render } from "preact";
import { findWebGpuProblem } from "../run/problem.ts";
import { App } from "./app.tsx";
import { Bench } from "./bench.ts";

const obstacle = await findWebGpuProblem();

render(<App bench={new Bench()} obstacle={obstacle} />, document.querySelector("main") ?? document.body);
