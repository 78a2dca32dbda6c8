import { basename, extname } from "node:path";
import type { Command } from "commander";
import { type Profile, profileRun } from "../bench/profile.ts";

import { InputError } from "../errors.ts";
import { isDiffusion } from "../models/registry.ts";
import { countWorkers } from "../parallel/layout.ts";
import type { Timeline } from "../parallel/timeline.ts";
import { deviceFor } from "../train/device.ts";
import type { StepMetrics } from "../train/metrics.ts";
import { prepareRun } from "../train/prepare.ts";
import type { Overrides, RecipeInput } from "../train/recipe-fields.ts";
import { idealBubble } from "../train/rehearse.ts";
import { RunFolder } from "../train/run-folder.ts";
import { openSource } from "../train/source.ts";
import { Trainer } from "../train/trainer.ts";
import { absolutePath, displayPath, hostOptions, interruptSignal, store } from "./host.ts";
import { count, describeAdapter, note, printResult, table, warn } from "./output.ts";
import { describeProfile } from "./profile.ts";
import { clock, Progress } from "./progress.ts";
import { isOverride, parseOverrides, readRecipe } from "./recipes.ts";
import { TRACED_STEPS, TraceFile } from "./trace-file.ts";

const DEFAULT_RECIPE = "mini-mixtral";
const SAMPLE = { prompt: "The ", tokens: 200 };

interface TrainFlags {
  out?: string;
  dryRun?: boolean;
  trace?: string;
  profile?: boolean;
}

interface Outcome extends Partial<StepMetrics> {
  out: string;
  step: number;
  steps: number;
  parameters: number;
  sample?: string;
  /** The path of a diffusion run's last preview. */
  preview?: string;
  /** The path of the checkpoint with the lowest validation loss, if the run keeps the best. */
  best?: string;
  profile?: Profile;
}

export function addTrainCommand(program: Command): void {
  program
    .command("train")
    .description("train a model, or resume a run")
    .argument("[recipe]", `a recipe's name, or a JSON or YAML file (default: ${DEFAULT_RECIPE}, or the run's own)`)
    .argument("[key=value...]", "changes to the recipe, such as trainer.steps=100")
    .option("--out <dir>", "the run folder; the run resumes if it has a checkpoint (default: a new one under runs/)")
    .option("--dry-run", "check the recipe and the data, print the resolved recipe and stop")
    .option("--trace <file>", `write what each rank did in the first ${TRACED_STEPS} steps, for ui.perfetto.dev`)
    .option("--profile", "after the run, time each kernel and layer of a step, and list its largest tensors")
    .showHelpAfterError("Recipe fields are set as key=value, such as trainer.steps=100.")
    .action((_recipe, _overrides, flags: TrainFlags, command: Command) => train(command, flags));
}

async function train(command: Command, flags: TrainFlags): Promise<void> {
  const words = [...command.args];
  const name = words.length > 0 && !isOverride(words[0]) ? words.shift() : undefined;
  const overrides = parseOverrides(words);
  const ownRecipe = name || flags.out === undefined ? undefined : await new RunFolder(store, flags.out).recipe();
  const chosen = name ?? (ownRecipe ? DEFAULT_RECIPE : await defaultRecipe(overrides));
  const out = flags.out ?? (await newRunPath(chosen));
  const { recipe, placeOf } = ownRecipe ? { recipe: ownRecipe } : await readRecipe(chosen);
  await start(command, recipe, overrides, { ...flags, out }).catch((error: unknown) => {
    const field = error instanceof InputError ? error.field : undefined;
    const place = field && !(field in overrides) && placeOf?.(field);
    throw place ? new InputError(`${place}: ${(error as Error).message}`) : error;
  });
}

/** A text recipe's batch and optimizer would not suit a DiT. */
async function defaultRecipe({ "model.from": from, "model.type": given }: Overrides): Promise<string> {
  const type = from ? (await openSource(store, String(from))).recipe.model.type : given;
  return type === "dit" ? "mini-dit" : DEFAULT_RECIPE;
}

async function start(
  command: Command,
  base: RecipeInput,
  overrides: Overrides,
  flags: TrainFlags & { out: string },
): Promise<void> {
  const { out } = flags;
  if (flags.dryRun) {
    const { recipe, data, warnings } = await prepareRun(
      store,
      base,
      overrides,
      new RunFolder(store, out),
      hostOptions(),
    );
    for (const fact of data.notes ?? []) note(fact);
    warn(warnings);
    return printResult(command, recipe, JSON.stringify(recipe, null, 2));
  }
  const trace = flags.trace === undefined ? undefined : await TraceFile.open(flags.trace);
  const trainer = await Trainer.open(base, { overrides, store, out, ...hostOptions() });
  const outcome = await runToEnd(trainer, out, trace).finally(() => trainer.close());
  if (flags.profile) {
    const run = await prepareRun(store, base, overrides, new RunFolder(store, out), hostOptions());
    outcome.profile = await profileRun(run, await deviceFor(hostOptions(), run.checkpoint));
  }
  printResult(
    command,
    outcome,
    describeOutcome(outcome, isDiffusion(trainer.recipe.model) ? "squared error" : "nats a token"),
  );
}

async function runToEnd(trainer: Trainer, out: string, trace?: TraceFile): Promise<Outcome> {
  const { recipe, parameters } = trainer;
  const { steps, logEvery } = recipe.trainer;
  for (const fact of trainer.notes) note(fact);
  warn(trainer.warnings);
  note(`Training a ${recipe.model.type} of ${count(parameters)} parameters on ${describeAdapter(trainer.adapter)}.`);
  const workers = countWorkers(recipe.parallel);
  if (workers > 1) note(`Its ${workers} workers share that adapter, so sharding will not make it faster.`);
  if (trainer.step === steps) note(`All ${steps} steps are done already. Raise trainer.steps to go on.`);
  else if (trainer.step > 0) note(`Resuming after step ${trainer.step}.`);

  const progress = new Progress(steps, logEvery);
  const signal = interruptSignal();
  const started = performance.now();
  let last: StepMetrics | undefined;
  const onStep = (metrics: StepMetrics): void => {
    last = metrics;
    progress.update(metrics);
  };
  let replayed: Timeline | undefined;
  try {
    await trainer.run({ signal, onStep, ...trace?.runOptions }).finally(() => progress.clear());
    if (last) note(`${signal.aborted ? "Stopped" : "Finished"} after ${clock(performance.now() - started)}.`);
    if (trace && !signal.aborted) replayed = await replay(trainer);
  } finally {
    await trace?.write(recipe, replayed);
  }

  const folder = new RunFolder(store, absolutePath(out));
  const bestStep = recipe.trainer.keepBy === "best" ? await folder.bestStep() : undefined;
  const best = bestStep ? folder.checkpointPath(bestStep) : undefined;
  const outcome = { out: folder.path, ...last, step: trainer.step, steps, parameters, best };
  if (signal.aborted) return outcome;
  if (!isDiffusion(recipe.model)) return { ...outcome, sample: await sampleOf(trainer) };
  const preview = folder.previewPath(steps);
  return { ...outcome, preview: (await store.stat(preview)) && preview };
}

async function replay(trainer: Trainer): Promise<Timeline> {
  note("Timing each rank alone, for the replayed timeline.");
  const timeline = await trainer.replayTimeline();
  const ideal = idealBubble(trainer.recipe);
  const [replayed, withEqualStages] = [timeline.bubble, ideal].map((share) => `${Math.round(100 * share)}%`);
  if (trainer.recipe.parallel.pp > 1) {
    note(
      `With a device each, ranks would idle for ${replayed} of their working time (${withEqualStages} with equal stages).`,
    );
  }
  return timeline;
}

/** The run is done and saved, so a model that cannot give a sample is no failure. */
async function sampleOf(trainer: Trainer): Promise<string | undefined> {
  const { prompt, raw } = trainer.prompts.find(({ raw }) => !raw) ?? { prompt: SAMPLE.prompt, raw: true };
  try {
    const text = await trainer.generate(prompt, { raw, tokens: SAMPLE.tokens, seed: trainer.recipe.trainer.seed });
    return raw ? prompt + text : `> ${prompt}\n${text}`;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    note(`This model gives no sample. ${error.message}`);
  }
}

function describeOutcome(outcome: Outcome, lossUnit: string): string {
  const { out, step, steps, loss, valLoss, expertShares, sample, preview, best, profile } = outcome;
  const validation = valLoss === undefined ? "" : `, validation loss ${valLoss.toFixed(3)}`;
  const paragraphs = [
    sample && `A sample:\n${sample}`,
    expertShares && `Each expert's share of the tokens in the last step:\n${shareTable(expertShares)}`,
    profile && describeProfile(profile),
    loss !== undefined && `Step ${step}: loss ${loss.toFixed(3)}${validation} (${lossUnit}).`,
    preview && `Some samples are in ${displayPath(preview)}`,
    best && `The best checkpoint is ${displayPath(best)}`,
    `The run is in ${displayPath(out)}${step < steps ? "\nGive that to --out to resume it." : ""}`,
  ];
  return `\n${paragraphs.filter(Boolean).join("\n\n")}`;
}

function shareTable(shares: readonly number[][]): string {
  return table([
    ["expert", ...shares[0].map((_, expert) => `${expert}`)],
    ...shares.map((layer, index) => [`layer ${index}`, ...layer.map((share) => `${Math.round(100 * share)}%`)]),
  ]);
}

async function newRunPath(recipe: string): Promise<string> {
  const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  const stem = `runs/${basename(recipe, extname(recipe))}-${time}`;
  let path = stem;
  for (let copy = 2; await store.stat(path); copy++) path = `${stem}-${copy}`;
  return path;
}
