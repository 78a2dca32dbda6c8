/** The recipe's `model` fields for a DiT. */
import { z } from "zod";
import { shapeField } from "../../data/diffusion/patches.ts";
import { InputError } from "../../errors.ts";
import { nonNegative, oneOf, positive, real, whole, withRole } from "../../fields.ts";
import { completeHeads, transformerFields } from "../transformer.ts";

export const ditFields = transformerFields.extend({
  type: oneOf("dit"),
  variant: oneOf("plain", "llama").default("plain"),
  /** What the network's output means: see data/diffusion/objective.ts. Without one, it is EDM's. */
  objective: oneOf("edm", "flow", "flow-clean").optional(),
  experts: whole(0, 256).default(0),
  /**
   * The number of experts that a token gets on average under expert choice. Quotas are worked out in whole hundredths,
   * so that every device rounds them alike.
   */
  capacity: real(
    "a number above 0 with at most two decimals",
    (value) => value > 0 && value === Number(value.toFixed(2)),
  ).default(2),
  /** The side of a square patch, in pixels. */
  patch: whole(1, 64).default(4),
  channels: whole(1, 1024).default(3),
  /** The position tables have this many frames, and `maxSide` rows and columns. */
  maxFrames: whole(1, 4096).default(32),
  maxSide: whole(1, 4096).default(64),
  /** The base of 3D RoPE's frequencies. Without it, or at 0, self-attention has no RoPE. */
  ropeTheta: nonNegative.optional(),
  /** Whether captions are words, whose embeddings the model learns, or embeddings from a separate text encoder. */
  text: oneOf("words", "embeddings").default("words"),
  textDim: whole(1, 2 ** 16).default(32),
  textLength: whole(1, 4096).default(16),
  vocab: whole(1, 2 ** 24).default(512),
  /** The data settles these three: the words of the captions, and the size and frame rate to draw at by default. */
  words: z.string({ error: "words with spaces between them" }).default(""),
  sampleSize: withRole("reach", shapeField.default("1x16x16")),
  sampleFps: withRole("reach", positive.optional()),
});

export type DitConfig = z.infer<typeof ditFields> & { kvHeads: number; headDim: number };

export function completeDit(given: Record<string, unknown>): DitConfig {
  const fields = ditFields.parse(given);
  const { hidden, experts, capacity } = fields;
  if (hidden % 16 !== 0) {
    const message = `model.hidden is ${hidden}, but a DiT's must be a multiple of 16, to share among its three axes.`;
    throw new InputError(message, "model.hidden");
  }
  if (experts > 0 && capacity > experts) {
    throw new InputError(`model.capacity (${capacity}) cannot exceed model.experts (${experts}). Lower it.`);
  }
  // Naming a default must give the same recipe as leaving it out, or a run that did one could not resume with the other.
  if (fields.objective === "edm") delete fields.objective;
  if (fields.ropeTheta === 0) delete fields.ropeTheta;
  return { ...fields, ...completeHeads(fields) };
}
