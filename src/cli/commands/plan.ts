import type { Command } from "commander";
import { SHARD_NAMES } from "../../parallel/layout.ts";
import { describeMethods } from "../../planner/methods.ts";
import { type Plan, planRecipe } from "../../planner/plan.ts";
import { fitLayout } from "../../train/recipe/recipe.ts";
import { byteSize, count, figure, percent, table } from "../../util/format.ts";
import { printResult } from "../output.ts";
import { addPlanningOptions, readPlanning } from "../planning.ts";

const MEMORY_KINDS = ["weights", "gradients", "optimizer", "constants", "saved", "scratch", "total"] as const;
/** An expected memory under this share of the worst case is shown in its parts. */
const MUCH_LESS = 0.9;

export function addPlanCommand(program: Command): void {
  const command = program.command("plan").description("work out a run's memory, traffic and time without running it");
  addPlanningOptions(command).action(async () => {
    const { name, draft, hardware, options } = await readPlanning(command);
    const plan = planRecipe(fitLayout(draft, Number.POSITIVE_INFINITY), hardware, options);
    printResult(command, plan, describePlan(name, plan, options.tokens));
  });
}

function duration(ms: number): string {
  return ms < 1000 ? `${figure(ms)} ms` : `${figure(ms / 1000)} s`;
}

function describeExpected({ hardware, stages, peakBytes, expectedBytes }: Plan): string | false {
  const [worst, expected] = [peakBytes, expectedBytes].map(byteSize);
  if (hardware.local || worst === expected) return false;
  const { stage, expectedMemory } = stages.reduce((a, b) => (b.expectedMemory.total > a.expectedMemory.total ? b : a));
  const { saved, scratch, total } = expectedMemory;
  const parts = `: on stage ${stage}, ${byteSize(saved)} saved, ${byteSize(scratch)} of scratch, and the other ${byteSize(total - saved - scratch)} as above`;
  return (
    `That is the worst case, ${worst}, which Shardlab allocates. An engine that allocates as it goes is expected to need ` +
    `${expected}${expectedBytes < MUCH_LESS * peakBytes ? parts : ""}.`
  );
}

function describeFit({ misfit, hardware: { local, memoryGb }, expectedBytes }: Plan): string {
  if (misfit) return `It does not fit. ${misfit}`;
  if (local) return `It fits in the ${memoryGb} GiB that this adapter is assumed to have.`;
  return `It fits. A rank needs ${byteSize(expectedBytes)}, and the device has ${memoryGb} GiB.`;
}

function describePlan(name: string, plan: Plan, tokens = 0): string {
  const { recipe, hardware, stages, timeMs, stepMs, stepMsRange, traffic, days } = plan;
  const { parallel, data, trainer } = recipe;
  const degrees = (["tp", "cp", "dp", "pp", "ep"] as const).map((axis) => `${axis}=${parallel[axis]}`).join(" ");
  const busiest = stages.reduce((a, b) => (b.bytesSent > a.bytesSent ? b : a));
  const shares = Object.entries(timeMs).map(
    ([part, ms]) => `${percent(ms / stepMs)} ${part === "communication" ? "exposed communication" : part}`,
  );
  const sharding =
    parallel.dp * parallel.cp > 1 ? ` with ${SHARD_NAMES[parallel.shard]} (shard=${parallel.shard})` : "";
  const layout = `${degrees} ${describeMethods(parallel)}`.trim();
  const ranks = `${count(plan.workers)} rank(s) (${layout})${sharding}`;
  const [flops, modelFlops] = [plan.flopsPerStep, plan.modelFlopsPerStep].map((total) => total.toExponential(2));
  const exact = [
    ["Parameters", `${count(plan.parameters)}, of which ${count(plan.trainableParameters)} train`],
    ["FLOPs a step", `${flops}, of which the model needs ${modelFlops}`],
  ];
  const likely = (shown: (ms: number) => string): string =>
    shown(stepMs) + (stepMsRange ? ` (${stepMsRange.map(shown).join(" to ")})` : "");
  const modelled = [
    ["Step", `${likely(duration)}: ${shares.join(", ")}`],
    ["Bubble", `${percent(plan.bubble)} of the working time`],
    ["Speed", `${count(plan.tokensPerSecond)} tokens/s`],
    ["Utilisation", `${percent(plan.utilisation)} of the ${hardware.local ? "measured matmul rate" : "peak"}`],
    [
      "Days",
      days === undefined
        ? "give --tokens to see"
        : `${likely((ms) => figure((days * ms) / stepMs))} for ${count(tokens)} tokens`,
    ],
  ];
  const paragraphs = [
    `${name}: a ${recipe.model.type} in ${trainer.precision} on ${ranks}, on ${hardware.name}.\n` +
      `A step is ${count(data.globalBatch)} sequences of ${count(data.seqLength)}, in micro-batches of ${data.microBatch}.`,
    "Exact, from the trace:",
    table(exact, [false, false]),
    table([
      ["A rank of stage", ...MEMORY_KINDS],
      ...stages.map(({ stage, memory }) => [`${stage}`, ...MEMORY_KINDS.map((kind) => byteSize(memory[kind]))]),
    ]),
    describeExpected(plan),
    describeFit(plan),
    busiest.bytesSent > 0 &&
      table([
        [`Sent a step by a rank of stage ${busiest.stage}`, "for", "times", "bytes"],
        ...busiest.collectives.map((one) => [one.name, one.kind, count(one.count), byteSize(one.bytes)]),
      ]),
    "Modelled:",
    table(modelled, [false, false]),
    traffic.length > 0 &&
      table([
        ["Traffic for", "exposed", "hidden"],
        ...traffic.map(({ kind, exposedMs, hiddenMs }) => [kind, duration(exposedMs), duration(hiddenMs)]),
      ]),
    `Assumptions:\n${plan.assumptions.map((line) => `- ${line}`).join("\n")}`,
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}
