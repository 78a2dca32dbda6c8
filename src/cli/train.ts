import { basename, extname } from "node:path";
import type { Command } from "commander";
import { InputError } from "../errors.ts";
import { prepareRun, tokenizerOf } from "../train/prepare.ts";
import type { Overrides, RecipeInput } from "../train/recipe-fields.ts";
import { RunFolder } from "../train/run-folder.ts";
import { type StepMetrics, Trainer } from "../train/trainer.ts";
import { absolutePath, deviceOptions, displayPath, interruptSignal, store } from "./host.ts";
import { count, describeAdapter, note, printResult, table, warn } from "./output.ts";
import { clock, Progress } from "./progress.ts";
import { isOverride, parseOverrides, readRecipe } from "./recipes.ts";

const DEFAULT_RECIPE = "mini-mixtral";
const SAMPLE = { prompt: "The ", tokens: 200 };

interface TrainFlags {
  out?: string;
  dryRun?: boolean;
}

interface Outcome extends Partial<StepMetrics> {
  out: string;
  step: number;
  steps: number;
  parameters: number;
  sample?: string;
}

export function addTrainCommand(program: Command): void {
  program
    .command("train")
    .description("train a model, or resume a run")
    .argument("[recipe]", `a recipe's name, or a JSON or YAML file (default: ${DEFAULT_RECIPE}, or the run's own)`)
    .argument("[key=value...]", "changes to the recipe, such as trainer.steps=100")
    .option("--out <dir>", "the run folder; the run resumes if it has a checkpoint (default: a new one under runs/)")
    .option("--dry-run", "check the recipe and the data, print the resolved recipe and stop")
    .showHelpAfterError("Recipe fields are set as key=value, such as trainer.steps=100.")
    .action((_recipe, _overrides, flags: TrainFlags, command: Command) => train(command, flags));
}

async function train(command: Command, flags: TrainFlags): Promise<void> {
  const words = [...command.args];
  const name = words.length > 0 && !isOverride(words[0]) ? words.shift() : undefined;
  const overrides = parseOverrides(words);
  const out = flags.out ?? (await newRunPath(name ?? DEFAULT_RECIPE));
  const ownRecipe = name ? undefined : await new RunFolder(store, out).recipe();
  const { recipe, placeOf } = ownRecipe ? { recipe: ownRecipe } : await readRecipe(name ?? DEFAULT_RECIPE);
  await start(command, recipe, overrides, { ...flags, out }).catch((error: unknown) => {
    const field = error instanceof InputError ? error.field : undefined;
    const place = field && !(field in overrides) && placeOf?.(field);
    throw place ? new InputError(`${place}: ${(error as Error).message}`) : error;
  });
}

async function start(
  command: Command,
  base: RecipeInput,
  overrides: Overrides,
  flags: TrainFlags & { out: string },
): Promise<void> {
  const { out } = flags;
  if (flags.dryRun) {
    const { recipe, warnings } = await prepareRun(store, base, overrides, new RunFolder(store, out));
    warn(warnings);
    return printResult(command, recipe, JSON.stringify(recipe, null, 2));
  }
  const trainer = await Trainer.open(base, { overrides, store, out, ...deviceOptions() });
  try {
    const outcome = await runToEnd(trainer, out);
    printResult(command, outcome, describeOutcome(outcome));
  } finally {
    await trainer.close();
  }
}

async function runToEnd(trainer: Trainer, out: string): Promise<Outcome> {
  const { recipe, parameters } = trainer;
  const { steps, logEvery, seed } = recipe.trainer;
  warn(trainer.warnings);
  note(`Training a ${recipe.model.type} of ${count(parameters)} parameters on ${describeAdapter(trainer.adapter)}.`);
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
  await trainer.run({ signal, onStep }).finally(() => progress.clear());
  if (last) note(`${signal.aborted ? "Stopped" : "Finished"} after ${clock(performance.now() - started)}.`);

  const canSample = !signal.aborted && tokenizerOf(recipe)?.vocab === recipe.model.vocab;
  if (!canSample && !signal.aborted) note("There is no sample, since this model's vocabulary is not just the bytes.");
  const sample = canSample
    ? SAMPLE.prompt + (await trainer.generate(SAMPLE.prompt, { tokens: SAMPLE.tokens, seed }))
    : undefined;
  return { out: absolutePath(out), ...last, step: trainer.step, steps, parameters, sample };
}

function describeOutcome({ out, step, steps, loss, valLoss, expertShares, sample }: Outcome): string {
  const validation = valLoss === undefined ? "" : `, validation loss ${valLoss.toFixed(3)}`;
  const paragraphs = [
    sample && `A sample:\n${sample}`,
    expertShares && `Each expert's share of the tokens in the last step:\n${shareTable(expertShares)}`,
    loss !== undefined && `Step ${step}: loss ${loss.toFixed(3)}${validation} (nats a token).`,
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
