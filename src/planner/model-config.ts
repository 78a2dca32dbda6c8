/** A Hugging Face config.json as something to plan. A plan reads no weights, so the config alone is enough. */
import { isHubPath } from "../io/hub/name.ts";
import { MemoryStore } from "../io/store/memory-store.ts";
import type { Store } from "../io/store/store.ts";
import { readJson } from "../io/text/text.ts";
import { pretraining } from "../recipes/large-models.ts";
import { CONFIG, recipeOfSource } from "../train/checkpoint/source.ts";
import type { Recipe, RecipeInput } from "../train/recipe/fields.ts";

const [LONGEST_SEQUENCE, GLOBAL_BATCH] = [4096, 1024];

/** The config that a path names, which may be a hub name, a model's folder or the file itself under any name. */
export async function findModelConfig(store: Store, path: string): Promise<string | undefined> {
  const kind = isHubPath(path) ? "folder" : (await store.stat(path))?.kind;
  if (kind === "folder")
    return isHubPath(path) || (await store.stat(`${path}/${CONFIG}`)) ? `${path}/${CONFIG}` : undefined;
  // A fault in the file is left for the reader of recipes to report.
  const json = kind && path.endsWith(".json") && (await readJson(store, path).catch(() => undefined));
  return json instanceof Object && "model_type" in json ? path : undefined;
}

/** The model that a config describes. Its weights may be published quantized, which has no bearing on training it. */
export async function recipeOfConfig(store: Store, file: string): Promise<Recipe> {
  const { quantization_config: quantization, ...config } = (await readJson(store, file)) as Record<string, unknown>;
  const folder = file.replace(/\/config\.json$/, "");
  if (folder !== file && !quantization) return recipeOfSource(store, folder);
  return recipeOfSource(new MemoryStore({ [`${folder}/${CONFIG}`]: JSON.stringify(config) }), folder);
}

/** A usual way to pre-train that model: in bf16 under ZeRO-1, on batches of up to four million tokens. */
export async function pretrainingOf(store: Store, file: string): Promise<RecipeInput> {
  const { model, data } = await recipeOfConfig(store, file);
  const seqLength = model.context ? Math.min(Number(model.context), LONGEST_SEQUENCE) : data.seqLength;
  const recipe = pretraining(model, seqLength, GLOBAL_BATCH, {});
  return { ...recipe, trainer: { steps: recipe.trainer?.steps, precision: "bf16" } };
}
