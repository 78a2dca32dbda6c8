/** Exports a model as one GGUF file, which llama.cpp and the tools built on it, such as Ollama, run as it is. */
import type { Tokenizer } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import type { Store } from "../../io/store/store.ts";
import type { Dtype } from "../../io/tensors/dtypes.ts";
import { writeGguf } from "../../io/tensors/gguf.ts";
import { Q8_BLOCK_VALUES } from "../../io/tensors/q8-blocks.ts";
import { merged, type Source } from "../checkpoint/source.ts";
import { ggufModel } from "./architecture.ts";
import { ggufTensors } from "./tensors.ts";
import { ggufVocabulary } from "./vocabulary.ts";

/** The type that most of the file's weights have, as llama.cpp numbers it. */
const FILE_TYPES: Record<Dtype, number> = { f32: 0, f16: 1, q8_0: 7, bf16: 32 };
const QUANTIZATION_VERSION = 2;

/** It returns what the user should hear about the file. */
export async function exportGguf(store: Store, source: Source, folder: string, dtype: Dtype): Promise<string[]> {
  if (folder.endsWith(".gguf")) {
    throw new InputError(
      `${folder} is named like a file, but an export is a folder, which gets model.gguf. Rename it.`,
    );
  }
  const { path, recipe, weights, tokenizer } = merged(source);
  const model = ggufModel(recipe.model);
  if (!tokenizer) {
    throw new InputError(`${path} has no tokenizer, and a GGUF file must hold one. Export it in the format hf.`);
  }
  const vocabulary = vocabularyOf(tokenizer, model.config.vocab);
  const tensors = ggufTensors(model, weights, dtype);
  const metadata = {
    ...model.metadata,
    "general.file_type": FILE_TYPES[dtype],
    "general.quantization_version": dtype === "q8_0" ? QUANTIZATION_VERSION : undefined,
    ...vocabulary.metadata,
  };
  await writeGguf(store, `${folder}/model.gguf`, metadata, tensors);

  const unquantized = tensors.filter((tensor) => dtype === "q8_0" && tensor.dtype === "f16");
  const warning =
    `${unquantized.length} tensor(s), such as ${unquantized[0]?.name}, are f16, ` +
    `since q8_0 needs the length of a row to be a multiple of ${Q8_BLOCK_VALUES}.`;
  return [...model.warnings, ...vocabulary.warnings, ...(unquantized.length > 0 ? [warning] : [])];
}

function vocabularyOf(tokenizer: Tokenizer, rows: number): ReturnType<typeof ggufVocabulary> {
  try {
    return ggufVocabulary(tokenizer, rows);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    throw new InputError(
      `The format gguf cannot hold the tokenizer ${tokenizer.name}: ${error.message}. Export it in the format hf.`,
    );
  }
}
