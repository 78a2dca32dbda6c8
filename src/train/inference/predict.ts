/** `predict` on the host: it has the task cut the user's inputs into passes, and joins what each pass gives. */
import type { SampleArrays } from "../../data/samples.ts";
import type { Tokenizer } from "../../data/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { taskOf } from "../../families.ts";
import { bytesOf, concatenate } from "../../util/bytes.ts";
import { product, sum } from "../../util/math.ts";
import { mapValues } from "../../util/objects.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Recipe } from "../recipe/fields.ts";
import type { Predictions } from "./predictor.ts";
import { readPrompt, type TextOrChat } from "./prompt.ts";

/** The cluster must be one rank that holds the whole model. */
export async function predictOutputs(
  cluster: Cluster,
  { model, data }: Recipe,
  inputs: SampleArrays,
  names?: readonly string[],
): Promise<Predictions> {
  const { prediction } = taskOf(model);
  if (!prediction) throw new InputError(`A ${model.type} needs pictures as its input, so it has no predict.`);
  if (names !== undefined && !(Array.isArray(names) && names.length > 0)) {
    throw new InputError('predict needs the names of its outputs as a list, such as ["logits"].');
  }
  const parts: { samples: number; outputs: Predictions }[] = [];
  for await (const pass of prediction.passes(model, inputs, data.microBatch)) {
    const [outputs] = await cluster.all<Predictions | string>((rank) => rank.outputs(pass, names));
    // A fault that a rank throws would end the run, and a misspelt name must not cost the user their model.
    if (typeof outputs === "string") throw new InputError(outputs);
    parts.push({ samples: pass.samples, outputs });
  }
  return mapValues(parts[0].outputs, ({ shape: [, ...ofSample] }, name) => {
    const kept = parts.map(({ samples, outputs }) => outputs[name].values.subarray(0, samples * product(ofSample)));
    const values = new Float32Array(concatenate(kept.map(bytesOf)).buffer);
    return { shape: [sum(parts.map(({ samples }) => samples)), ...ofSample], values };
  });
}

/** A text's token ids, or a chat's under its template. A chat that awaits an answer ends where that answer begins. */
export function tokenize(tokenizer: Tokenizer | undefined, given: TextOrChat): number[] {
  if (!tokenizer) throw new InputError("This model has no tokenizer.");
  const { prompt, messages } = readPrompt(given);
  if (!messages) return [...tokenizer.prefix, ...tokenizer.encode(prompt), ...tokenizer.suffix];
  if (!tokenizer.chat) throw new InputError("This model has no chat template for a list of messages. Give a string.");
  return [...tokenizer.encode(tokenizer.chat(messages, messages.at(-1)?.role !== "assistant"))];
}
