import { taskOf } from "../families.ts";
import { countWorkers } from "../parallel/layout.ts";
import type { Link, Timeline } from "../parallel/timeline.ts";
import { RunFolder } from "../train/checkpoint/run-folder.ts";
import type { StepMetrics } from "../train/metrics/metrics.ts";
import { idealBubble } from "../train/metrics/rehearse.ts";
import type { Trainer } from "../train/trainer.ts";
import { absolutePath, store } from "./host.ts";
import { interruptSignal } from "./interrupt.ts";
import { evalSplitName, type Outcome } from "./outcome.ts";
import { count, describeAdapter, note, tryToShow, warn } from "./output.ts";
import { clock, Progress } from "./progress.ts";
import { sampleOf, samplesAfter, samplesBefore } from "./samples.ts";
import type { TraceFile } from "./trace-file.ts";

/** A validation loss this far above its lowest is not just noise. */
const OVERFIT = 1.02;

export async function runToEnd(trainer: Trainer, out: string, trace?: TraceFile): Promise<Outcome> {
  const { recipe, parameters, trainableParameters } = trainer;
  const { steps, logEvery, keepBy, targetLoss, evalSplit } = recipe.trainer;
  const split = evalSplitName(recipe);
  const valLossBefore = await introduce(trainer);
  const before = await samplesBefore(trainer);

  const progress = new Progress(steps, logEvery, split);
  const signal = interruptSignal();
  const started = performance.now();
  let last: StepMetrics | undefined;
  let lowest = { step: 0, valLoss: valLossBefore ?? Number.POSITIVE_INFINITY };
  let seconds = 0;
  const onStep = (metrics: StepMetrics): void => {
    const { step, valLoss } = metrics;
    [last, seconds] = [metrics, (performance.now() - started) / 1000];
    if (valLoss !== undefined && valLoss < lowest.valLoss) lowest = { step, valLoss };
    tryToShow(() => progress.update(metrics));
  };
  if (trace && recipe.parallel.transport === "shared") {
    note("Tracing waits for the GPU at every collective of every rank in turn, so it is slow with many ranks.");
  }
  let replayed: Timeline | undefined;
  try {
    await trainer.run({ signal, onStep, ...trace?.runOptions }).finally(() => tryToShow(() => progress.clear()));
    if (last) note(`${signal.aborted ? "Stopped" : "Finished"} after ${clock(performance.now() - started)}.`);
    if (trace && !signal.aborted) replayed = await replay(trainer, trace.link);
  } finally {
    await trace?.write(recipe, replayed);
  }
  if (evalSplit !== "train" && last?.valLoss && last.valLoss > OVERFIT * lowest.valLoss) {
    warn([
      `The validation loss was lower at step ${lowest.step} (${lowest.valLoss.toFixed(3)}), so the model has overfit.`,
    ]);
  }

  const folder = new RunFolder(store, absolutePath(out));
  const bestStep = keepBy === "best" ? await folder.bestStep() : undefined;
  const outcome = {
    out: folder.path,
    ...last,
    ...{ step: trainer.step, steps, parameters, trainableParameters, valLossBefore },
    best: bestStep ? folder.checkpointPath(bestStep) : undefined,
    secondsToTarget: trainer.reachedTarget && last ? seconds : undefined,
  };
  if (signal.aborted) return outcome;
  if (targetLoss && !trainer.reachedTarget) warn([`The ${split} loss did not come down to ${targetLoss}.`]);
  if (before.length > 0) return { ...outcome, comparisons: await samplesAfter(trainer, before) };
  if (taskOf(recipe.model).text) return { ...outcome, sample: await sampleOf(trainer) };
  const preview = folder.previewPath(steps);
  return { ...outcome, preview: (await store.stat(preview)) && preview };
}

/** Says what is about to run. For a fine-tune it also gives the validation loss to beat. */
async function introduce(trainer: Trainer): Promise<number | undefined> {
  const { recipe, parameters, trainableParameters, step } = trainer;
  const { steps } = recipe.trainer;
  for (const fact of trainer.notes) note(fact);
  warn(trainer.warnings);
  note(`Training a ${recipe.model.type} of ${count(parameters)} parameters on ${describeAdapter(trainer.adapter)}.`);
  if (trainableParameters < parameters)
    note(
      `Only the ${count(trainableParameters)} that ${recipe.lora.rank > 0 ? "LoRA adds" : "are not frozen"} will change.`,
    );
  const ranks = countWorkers(recipe.parallel);
  const sharing = recipe.parallel.transport === "shared" ? "ranks share one device on" : "workers share";
  if (ranks > 1) note(`Its ${ranks} ${sharing} that adapter, so sharding will not make it faster.`);
  if (step === steps) note(`All ${steps} steps are done already. Raise trainer.steps to go on.`);
  else if (trainer.reachedTarget) note("The run has reached trainer.targetLoss already. Lower that to go on.");
  else if (step > 0) note(`Resuming after step ${step}.`);
  if (step > 0 || !recipe.model.from) return undefined;

  note(`The ${count(steps)} step(s) will take roughly ${clock(await trainer.forecast())}.`);
  const loss = (await trainer.evaluate())?.loss;
  if (loss !== undefined) note(`step 0/${steps}  ${evalSplitName(recipe)} ${loss.toFixed(3)}`);
  return loss;
}

async function replay(trainer: Trainer, link?: Link): Promise<Timeline> {
  note("Timing each rank alone, for the replayed timeline.");
  const timeline = await trainer.replayTimeline(link);
  const ideal = idealBubble(trainer.recipe);
  const [replayed, withEqualStages] = [timeline.bubble, ideal].map((share) => `${Math.round(100 * share)}%`);
  if (trainer.recipe.parallel.pp > 1) {
    const ideally = `${withEqualStages} with equal stages${link ? " and free links" : ""}`;
    note(`With a device each, ranks would idle for ${replayed} of their working time (${ideally}).`);
  }
  return timeline;
}
