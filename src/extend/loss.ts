/** `defineLoss` adds a `model.loss`, which trains a language model in place of its cross-entropy. */
import type { Inputs } from "../data/samples.ts";
import { InputError } from "../errors.ts";
import { checkShape } from "../nn/values.ts";
import { LANGUAGE_LOSSES, type LanguageLoss } from "../tasks/own-loss.ts";
import { A_FUNCTION, checkDefinition, optional } from "./definition.ts";
import { INPUTS } from "./inputs.ts";
import { withUserLine } from "./user-line.ts";

export interface LossDefinition extends Omit<LanguageLoss, "inputs"> {
  /** Its `model.loss`. */
  name: string;
  /** A sample's inputs besides its tokens, each from `floats` or `integers`. */
  inputs?: Inputs;
}

export function defineLoss(definition: LossDefinition): void {
  checkDefinition("loss", definition, LANGUAGE_LOSSES.keys(), {
    tokens: ["the shape of a sample's tokens, such as [64]", (value) => Array.isArray(value) && value.length > 0],
    inputs: optional(INPUTS),
    loss: A_FUNCTION,
    data: A_FUNCTION,
  });
  const { name, tokens, inputs = {}, loss, data } = definition;
  checkShape(`The loss "${name}"`, tokens);
  const clash = ["tokens", "logProbs", "logits"].find((key) => key in inputs);
  if (clash) throw new InputError(`The loss "${name}" is given "${clash}" already. Choose another name for its input.`);
  LANGUAGE_LOSSES.set(name, { tokens, inputs, loss: withUserLine(loss), data });
}
