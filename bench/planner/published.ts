// The planner's predictions beside published runs, as a Markdown table.
//   deno run -A bench/planner/published.ts [ROLE]
import process from "node:process";
import { count, percent } from "../../src/util/format.ts";
import { compare, RUNS, speedsOf } from "./published-runs.ts";

const printRow = (cells: readonly string[]): void => console.log(`| ${cells.join(" | ")} |`);
const heldOut: number[] = [];

printRow(["Run", "GPUs", "Precision", "Role", "Published", "Predicted", "Error", "GiB"]);
console.log("|---|---|---|---|--:|--:|--:|--:|");
for (const run of RUNS.filter(({ role }) => role === (process.argv[2] ?? role))) {
  const { planned, ratio, memory } = await compare(run);
  const { workers, hardware, recipe } = planned;
  const unit = "tflops" in run.speed ? " TFLOP/s" : "";
  printRow([
    ...[run.name, `${count(workers)} ${hardware.name.toUpperCase()}`, recipe.trainer.precision, run.role],
    ...speedsOf(run, planned).map((speed) => count(speed) + unit),
    `${ratio > 1 ? "+" : "−"}${percent(Math.abs(ratio - 1))}`,
    `${(memory.expectedBytes / 2 ** 30).toFixed(0)} of ${hardware.memoryGb}${memory.fits ? "" : ", over"}`,
  ]);
  if (run.role === "held out") heldOut.push(ratio);
}
if (heldOut.length > 0) {
  const errors = heldOut.map((ratio) => Math.abs(ratio - 1)).sort((a, b) => a - b);
  const median = (errors[errors.length >> 1] + errors[(errors.length - 1) >> 1]) / 2;
  console.log(
    `\nHeld out: the median error is ${percent(median)}, and the worst ${percent(errors[errors.length - 1])}.`,
  );
  console.log(
    `True over predicted step time: ${Math.min(...heldOut).toFixed(3)} to ${Math.max(...heldOut).toFixed(3)}.`,
  );
}
