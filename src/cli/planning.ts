/** What `plan` and `autoconfig` both take: a recipe, hardware, and what to assume. */
import type { Command } from "commander";
import { parse } from "yaml";
import { InputError, messageOf, withContext } from "../errors.ts";
import { withHub } from "../io/hub/hub-store.ts";
import { isHubPath, toHubName } from "../io/hub/name.ts";
import { readText } from "../io/text/text.ts";
import { fp8Caveat } from "../planner/assumptions.ts";
import type { Search } from "../planner/autoconfig/search.ts";
import { describedHardware, type Hardware, THIS_ADAPTER } from "../planner/hardware.ts";
import { findModelConfig, pretrainingOf } from "../planner/model-config.ts";
import type { PlanSettings } from "../planner/plan.ts";
import { checkSettings, draftToPlan, hardwareFor } from "../planner/request.ts";
import { OVERLAPS } from "../planner/work.ts";
import { findRecipe, type NamedRecipe } from "../recipes/recipes.ts";
import { probeAdapter } from "../train/cluster/workers.ts";
import { hostOptions, store } from "./host.ts";
import { note, warn } from "./output.ts";
import { isOverride, parseOverrides, readRecipe } from "./recipes.ts";

export type Planning = Pick<Search, "name" | "base" | "overrides" | "draft" | "hardware"> & { options: PlanSettings };

const DEFAULT_RECIPE = "mini-mixtral";
const POWERS: Record<string, string> = { K: "e3", M: "e6", B: "e9", G: "e9", T: "e12" };

export function addPlanningOptions(command: Command): Command {
  return command
    .argument(
      "[recipe]",
      "a recipe's name or file, or a model's config.json, folder or hf:// name (default: mini-mixtral)",
    )
    .argument("[key=value...]", "changes to the recipe, such as parallel.tp=2")
    .option("--full", "at the size that NeMo runs it")
    .option(
      "--hardware <name>",
      `a100, h100, h200, b200, ${THIS_ADAPTER} or a file (default: ${THIS_ADAPTER}; with --full or a model, h100)`,
    )
    .option(
      "--overlap <kinds>",
      `all, none, or the traffic that hides behind compute: ${OVERLAPS} ` +
        "(default: all but tensor and experts, or what parallel.overlap=true hides)",
    )
    .option("--tokens <n>", "how many to train on, such as 1e12 or 300B");
}

export async function readPlanning(command: Command): Promise<Planning> {
  const flags = command.opts<{ full?: boolean; hardware?: string; overlap?: string; tokens?: string }>();
  const words = [...command.args];
  const named = words.length > 0 && !isOverride(words[0]) ? words.shift() : undefined;
  const overrides = parseOverrides(words);
  const options = checkSettings({
    overlap: flags.overlap
      ?.split(",")
      .map((kind) => kind.trim())
      .flatMap((kind) => (kind === "all" ? OVERLAPS : kind === "none" || kind === "" ? [] : [kind])),
    tokens: flags.tokens?.replace(/[KMBGT]$/i, (unit) => POWERS[unit.toUpperCase()]),
  });
  const given = await readRecipeOrModel(named ?? DEFAULT_RECIPE);
  const name = named ?? String(overrides["model.from"] ?? DEFAULT_RECIPE);
  const base = flags.full ? given.full : given.recipe;
  if (!base)
    throw new InputError(`${name} has no full size. Leave --full out, or choose one that "recipes" gives a NeMo name.`);
  const draft = await draftToPlan(base, { ...hostOptions(), store, overrides });
  const hardware = await readHardware(flags.hardware ?? (base === given.full ? "h100" : await defaultHardware()));
  if (hardware.local && options.overlap?.length)
    note("warning: nothing overlaps on this adapter, so --overlap does nothing.");
  const caveat = fp8Caveat(draft, hardware);
  if (caveat) warn([caveat]);
  return { name, base, overrides, draft, hardware, options };
}

/** A model has only its full size. */
async function readRecipeOrModel(name: string): Promise<Pick<NamedRecipe, "recipe" | "full">> {
  const files = withHub(store, hostOptions());
  const config = !findRecipe(name) && (await findModelConfig(files, isHubPath(name) ? toHubName(name) : name));
  if (!config) return readRecipe(name);
  const recipe = await pretrainingOf(files, config);
  return { recipe, full: recipe };
}

function defaultHardware(): Promise<string> {
  return probeAdapter().then(
    () => THIS_ADAPTER,
    () => {
      note("There is no adapter to measure, so this is for the h100.");
      return "h100";
    },
  );
}

async function readHardware(name: string): Promise<Hardware> {
  const isFile = /[./\\]/.test(name) || (await store.stat(name))?.kind === "file";
  if (!isFile) return hardwareFor({ ...hostOptions(), hardware: name });
  const text = await readText(store, name);
  return withContext(name, () => {
    try {
      return describedHardware(parse(text));
    } catch (error) {
      throw new InputError(messageOf(error).split("\n")[0]);
    }
  });
}
