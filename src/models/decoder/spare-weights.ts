import { InputError } from "../../errors.ts";
import type { TensorSource } from "../../io/safetensors.ts";
import type { DecoderConfig } from "./config.ts";

const EMBEDDING = "model.embed_tokens.weight";
const HEAD = "lm_head.weight";

/** Old versions of transformers saved RoPE's frequencies, which it too now takes from the config. */
const FREQUENCIES = /\.rotary_emb\.inv_freq$/;

/** Hides the tensors that only repeat something. A tied matrix may be stored under either of its names, or both. */
export function withoutSpares(source: TensorSource, { tieEmbeddings }: DecoderConfig): TensorSource {
  const shapes = new Map([...source.shapes].filter(([name]) => !FREQUENCIES.test(name)));
  const headShape = tieEmbeddings && shapes.get(HEAD);
  if (!headShape) return { ...source, shapes };
  shapes.delete(HEAD);
  if (!shapes.has(EMBEDDING)) shapes.set(EMBEDDING, headShape);

  async function readTied(): Promise<Float32Array> {
    const head = await source.read(HEAD);
    if (!source.shapes.has(EMBEDDING)) return head;
    const embedding = await source.read(EMBEDDING);
    if (head.length === embedding.length && head.every((value, at) => Object.is(value, embedding[at]))) return head;
    throw new InputError(
      `${source.path} has an ${HEAD} that differs from ${EMBEDDING}, though config.json ties them. ` +
        'Set "tie_word_embeddings" to false there.',
    );
  }
  return { ...source, shapes, read: (name) => (name === EMBEDDING ? readTied() : source.read(name)) };
}
