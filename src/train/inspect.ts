/** The host's side of an inspection. The rank's is in inspector.ts. */
import { InputError } from "../errors.ts";
import { isPlainDecoder } from "../models/registry.ts";
import { checkPrompt } from "../models/writing.ts";
import type { Cluster } from "./cluster.ts";
import { type TextModel, tokenizerOf } from "./generate.ts";
import type { LayerInspection } from "./inspector.ts";
import { checkText } from "./prompt.ts";

export interface Inspection {
  /** The text of each token. */
  tokens: string[];
  layers: LayerInspection[];
}

/** An attention map grows with the square of this. */
const MAX_INSPECTED = 256;

/** Of as much of the text as fits in a sequence. */
export async function inspectText(cluster: Cluster, model: TextModel, text: string): Promise<Inspection> {
  const { recipe } = model;
  const tokenizer = tokenizerOf(model);
  if (!isPlainDecoder(recipe.model))
    throw new InputError(`Only a decoder can be inspected, and not a ${recipe.model.type}.`);
  const length = Math.min(recipe.data.seqLength, MAX_INSPECTED);
  const ids = [...tokenizer.encode(checkText(text)).subarray(0, length)];
  checkPrompt(ids, Number(recipe.model.vocab));
  const [layers] = await cluster.all((rank) => rank.inspect(ids, length));
  return { tokens: ids.map((id) => tokenizer.decode([id])), layers };
}
