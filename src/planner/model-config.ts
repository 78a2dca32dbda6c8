/** A Hugging Face config.json as something to plan. A plan reads no weights, so the config alone is enough. */
import { ignoreInputError } from "../errors.ts";
import { isHubPath } from "../io/hub/name.ts";
import type { Store } from "../io/store/store.ts";
import { readJson, readText } from "../io/text/text.ts";
import { pretraining } from "../recipes/large-models.ts";
import { CONFIG, recipeOfConfigJson } from "../train/checkpoint/source.ts";
import type { Recipe, RecipeInput } from "../train/recipe/fields.ts";

const [LONGEST_SEQUENCE, GLOBAL_BATCH] = [4096, 1024];
/** No recipe has these keys. They are looked for in the text, so that a damaged config is still reported as one. */
const CONFIG_KEY = /"(model_type|architectures|hidden_size)"/;

/** The config that a path names, which may be a hub name, a model's folder or the file itself under any name. */
export async function findModelConfig(store: Store, path: string): Promise<string | undefined> {
  const kind = isHubPath(path) ? "folder" : (await store.stat(path))?.kind;
  if (kind === "folder")
    return isHubPath(path) || (await store.stat(`${path}/${CONFIG}`)) ? `${path}/${CONFIG}` : undefined;
  // A file that is not text is left for the reader of recipes to report.
  const text = kind && /\.json$/i.test(path) && (await readText(store, path).catch(ignoreInputError));
  return text && CONFIG_KEY.test(text) ? path : undefined;
}

/** The model that a config describes. Its weights may be published quantized, which has no bearing on training it. */
export async function recipeOfConfig(store: Store, file: string): Promise<Recipe> {
  const { quantization_config: _, ...config }: Record<string, unknown> = {
    ...((await readJson(store, file)) as object),
  };
  return recipeOfConfigJson(store, file, config);
}

/** A usual way to pre-train that model: in bf16 under ZeRO-1, on batches of up to four million tokens. */
export async function pretrainingOf(store: Store, file: string): Promise<RecipeInput> {
  const { model, data } = await recipeOfConfig(store, file);
  const seqLength = model.context ? Math.min(Number(model.context), LONGEST_SEQUENCE) : data.seqLength;
  const recipe = pretraining(model, seqLength, GLOBAL_BATCH, {});
  return { ...recipe, trainer: { steps: recipe.trainer?.steps, precision: "bf16" } };
}
