import type { Command } from "commander";
import { profileRun } from "../../bench/profile.ts";
import { withBrackets } from "../../data/show-example.ts";
import { InputError } from "../../errors.ts";
import { FAMILIES } from "../../families.ts";
import { findRecipe } from "../../recipes/recipes.ts";
import { largerRecipeAdvice } from "../../recipes/shakespeare.ts";
import { RunFolder } from "../../train/checkpoint/run-folder.ts";
import { openSource } from "../../train/checkpoint/source.ts";
import { deviceFor } from "../../train/cluster/device.ts";
import { prepareRun } from "../../train/prepare.ts";
import type { Overrides, RecipeInput } from "../../train/recipe/fields.ts";
import { Trainer } from "../../train/trainer.ts";
import { displayPath, hostOptions, newRunPath, store } from "../host.ts";
import { adviseAfterCrash } from "../last-words.ts";
import { describeOutcome } from "../outcome.ts";
import { note, printResult, warn } from "../output.ts";
import { showTuning } from "../progress.ts";
import { isOverride, parseOverrides, readRecipe } from "../recipes.ts";
import { runToEnd } from "../run.ts";
import { parseLink, TRACED_STEPS, TraceFile } from "../trace-file.ts";

const DEFAULT_RECIPE = "mini-mixtral";
const NO_RECIPE = "own-model";

interface TrainFlags {
  out?: string;
  dryRun?: boolean;
  trace?: string;
  traceLink?: string;
  profile?: boolean;
}

export function addTrainCommand(program: Command): void {
  program
    .command("train")
    .description("train a model, or resume a run")
    .argument("[recipe]", `a recipe's name, or a JSON or YAML file (default: ${DEFAULT_RECIPE}, or the run's own)`)
    .argument("[key=value...]", "changes to the recipe, such as trainer.steps=100")
    .option("--out <dir>", "the run folder; the run resumes if it has a checkpoint (default: a new one under runs/)")
    .option("--dry-run", "check the recipe and the data, print the first example and the resolved recipe, and stop")
    .option("--trace <file>", `write what each rank did in the first ${TRACED_STEPS} steps, for ui.perfetto.dev`)
    .option(
      "--trace-link <GB/s>",
      "the speed of the links in the trace's replayed step (default: transfers take no time)",
    )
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
  // A model of the user's own has no recipe, and starts from the fields' defaults, as it does in the library.
  const base = ownRecipe ?? (chosen === NO_RECIPE && !name ? {} : undefined);
  const { recipe, placeOf } = base ? { recipe: base } : await readRecipe(chosen);
  await start(command, recipe, overrides, { ...flags, out, recipeName: chosen }).catch((error: unknown) => {
    const field = error instanceof InputError ? error.field : undefined;
    const place = field && !(field in overrides) && placeOf?.(field);
    throw place ? new InputError(`${place}: ${(error as Error).message}`) : error;
  });
}

/** A decoder's lengths and optimizer would not suit the other families. */
async function defaultRecipe({ "model.from": from, "model.type": given }: Overrides): Promise<string> {
  const type = from ? (await openSource(store, String(from))).recipe.model.type : given;
  const task = FAMILIES.get(String(type))?.task;
  if (task && !task.text && !task.draw) return NO_RECIPE;
  return type !== "llama" && findRecipe(`mini-${type}`) ? `mini-${type}` : DEFAULT_RECIPE;
}

async function start(
  command: Command,
  base: RecipeInput,
  overrides: Overrides,
  flags: TrainFlags & { out: string; recipeName: string },
): Promise<void> {
  const { out } = flags;
  const link = flags.traceLink === undefined ? undefined : parseLink(flags.traceLink);
  if (link && flags.trace === undefined)
    throw new InputError("--trace-link sets the links of a trace's replayed step, so it needs --trace FILE.");
  if (flags.dryRun) {
    const { recipe, data, warnings } = await prepareRun(
      store,
      base,
      overrides,
      new RunFolder(store, out),
      hostOptions(),
    );
    for (const fact of data.notes ?? []) note(fact);
    if (data.showExample)
      note(`The first example, with its targets in ⟦ ⟧:\n${withBrackets(await data.showExample())}`);
    warn(warnings);
    return printResult(command, recipe, JSON.stringify(recipe, null, 2));
  }
  const trace = flags.trace === undefined ? undefined : await TraceFile.open(flags.trace, link);
  adviseAfterCrash(
    `To resume from the last checkpoint, if there is one, repeat the command with --out ${displayPath(out)}`,
  );
  const trainer = await Trainer.open(base, { overrides, store, out, ...hostOptions(), onTuning: showTuning });
  const outcome = await runToEnd(trainer, out, trace).finally(() => trainer.close());
  const advice = largerRecipeAdvice(flags.recipeName, trainer.adapter.class);
  if (advice) note(advice);
  if (flags.profile) {
    const saved = trainer.recipe.trainer.checkpoints === false ? undefined : new RunFolder(store, out);
    const run = await prepareRun(store, base, overrides, saved, hostOptions());
    outcome.profile = await profileRun(run, await deviceFor(hostOptions(), run.checkpoint));
  }
  printResult(command, outcome, describeOutcome(outcome, trainer.recipe));
}
