/** Folders for other tools. Writing them needs no GPU. */
import { saveTokenizer } from "../data/tokenizers/open.ts";
import { InputError } from "../errors.ts";
import { writeTensors } from "../io/safetensors.ts";
import { isOccupied, type Store } from "../io/store.ts";
import { writeJson } from "../io/text.ts";
import { familyOf } from "../models/registry.ts";
import { writePeft } from "./lora/peft.ts";
import { averaged, CONFIG, merged, type Source } from "./source.ts";
import { weightSpecs } from "./stages.ts";

export const EXPORT_FORMATS = ["hf", "peft"] as const;
export type ExportFormat = (typeof EXPORT_FORMATS)[number];

export async function exportSource(store: Store, source: Source, folder: string, format: ExportFormat): Promise<void> {
  if (folder === "") throw new InputError("The folder's path is empty. Give a folder's name.");
  if (await isOccupied(store, folder)) {
    throw new InputError(`${folder} exists and is not empty. Choose a new folder, or delete that one.`);
  }
  await { hf: exportModel, peft: exportAdapter }[format](store, source, folder);
  if (source.tokenizer) await saveTokenizer(store, folder, source.tokenizer);
}

async function exportModel(store: Store, source: Source, folder: string): Promise<void> {
  const { recipe, weights, tokenizer } = merged(source);
  const config = familyOf(recipe.model.type).huggingFace.writeConfig(recipe.model, tokenizer);
  await writeTensors(store, `${folder}/model.safetensors`, weightSpecs(recipe.model), (name) => weights.read(name));
  await writeJson(store, `${folder}/${CONFIG}`, config);
}

async function exportAdapter(store: Store, source: Source, folder: string): Promise<void> {
  const { path, recipe, weights, base } = averaged(source);
  if (recipe.lora.rank === 0) throw new InputError(`${path} has no LoRA adapter. Export it in the format hf.`);
  if (!base) throw new InputError(`${path} adapts random weights, which no folder holds. Export it in the format hf.`);
  await writePeft(store, folder, recipe, weights, base.path);
}
