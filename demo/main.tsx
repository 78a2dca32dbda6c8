import { render } from "preact";
import { App } from "./components/app.tsx";
import { openTrainer } from "./run/experiment.ts";
import { findWebGpuProblem } from "./run/problem.ts";
import { Run } from "./run/run.ts";

const run = new Run(() => openTrainer(new URLSearchParams(location.search)));
const obstacle = await findWebGpuProblem();

render(<App run={run} obstacle={obstacle} />, document.querySelector("main") ?? document.body);
