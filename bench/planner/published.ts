// The planner's predictions beside published runs, as Markdown tables. Name some roles to see only those.
//   deno run -A bench/planner/published.ts [ROLE ...]
import process from "node:process";
import { count, percent } from "../../src/util/format.ts";
import { compare, type PublishedRun, RUNS, spanOf, speedsOf } from "./published-runs.ts";

const printRow = (cells: readonly string[]): void => console.log(`| ${cells.join(" | ")} |`);

/** How the traffic that a run is assumed to hide differs from the default of `--overlap`. */
function overlapOf({ overlap }: PublishedRun): string {
  const added = overlap?.find((kind) => kind === "tensor" || kind === "experts");
  return added ? `+${added}` : overlap ? "−context" : "default";
}

function medianAndWorst(ratios: readonly number[]): string[] {
  const errors = ratios.map((ratio) => Math.abs(ratio - 1)).sort((a, b) => a - b);
  const median = (errors[errors.length >> 1] + errors[(errors.length - 1) >> 1]) / 2;
  return [median, errors[errors.length - 1]].map(percent);
}

const roles = process.argv.slice(2);
const results: { run: PublishedRun; ratio: number; byDefault: number }[] = [];

printRow(["Run", "GPUs", "Precision", "Role", "Overlap", "Published", "Predicted", "Error", "GiB"]);
console.log("|---|---|---|---|---|--:|--:|--:|--:|");
for (const run of RUNS.filter(({ role }) => roles.length === 0 || roles.includes(role))) {
  const { planned, ratio, memory } = await compare(run);
  const { workers, hardware, recipe } = planned;
  const unit = "tflops" in run.speed ? " TFLOP/s" : "";
  printRow([
    ...[run.name, `${count(workers)} ${hardware.name.toUpperCase()}`, recipe.trainer.precision],
    ...[run.role, overlapOf(run), ...speedsOf(run, planned).map((speed) => count(speed) + unit)],
    `${ratio > 1 ? "+" : "−"}${percent(Math.abs(ratio - 1))}`,
    `${(memory.expectedBytes / 2 ** 30).toFixed(0)} of ${hardware.memoryGb}${memory.fits ? "" : ", over"}`,
  ]);
  const byDefault = run.overlap ? (await compare({ ...run, overlap: undefined, forMemory: undefined })).ratio : ratio;
  results.push({ run, ratio, byDefault });
}

const unfitted = results.filter(({ run }) => run.role !== "fitted");
const sets = {
  ...Object.groupBy(results, ({ run }) => run.role),
  "held out, with DiT 28B": unfitted.filter(({ run }) => run.role === "held out" || run.name.startsWith("DiT 28B")),
  "all but the fitted": unfitted,
};
console.log();
printRow(["Runs", "How many", "Median error", "Worst", "Median with the default overlap"]);
console.log("|---|--:|--:|--:|--:|");
for (const [name, set] of Object.entries(sets).filter(([, { length }]) => length > 0)) {
  const [medianByDefault] = medianAndWorst(set.map(({ byDefault }) => byDefault));
  printRow([name, `${set.length}`, ...medianAndWorst(set.map(({ ratio }) => ratio)), medianByDefault]);
}
if (unfitted.length > 0) {
  const ratios = unfitted.map(({ ratio }) => ratio);
  const [all, middle] = [spanOf(ratios), spanOf(ratios, 0.1)].map((span) =>
    span.map((end) => end.toFixed(3)).join(" to "),
  );
  console.log(`\nOutside the fit, true over predicted step time is ${all}, and ${middle} in the middle four fifths.`);
}
