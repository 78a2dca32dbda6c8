import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { commaList, flag, oneOf, positive, someOf, whole, withRole } from "../../fields.ts";
import { MAX_HEAD_DIM } from "../../kernels/attention/spec.ts";
import { sum } from "../../util/math.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "../decoder/config.ts";

export const PARTS = ["vision", "projector", "language"] as const;

/** A field that holds a list of numbers as text, such as "7,15", or "none". */
function numbers(wanted: string): z.ZodType<string> {
  return commaList(wanted).refine((list) => /^(none|\d+(, ?\d+)*)$/.test(list), { error: wanted });
}

export function numbersIn(list: string): number[] {
  return list === "none" ? [] : list.split(",").map(Number);
}

/**
 * The recipe's `model` fields for Qwen2.5-VL. Those that a decoder also has, such as `layers`, are the language
 * model's.
 */
export const qwenVlFields = decoderFields.omit({ loss: true, ropeAttentionFactor: true }).extend({
  type: oneOf("qwen-vl"),
  normEps: positive.default(1e-6),
  ropeTheta: positive.default(1e6),
  ropeScaling: oneOf("none", "linear", "llama3").default("none"),
  qkvBias: flag.default(true),
  /** In M-RoPE, how many of a head's pairs rotate with the time, the row and the column. */
  ropeSections: numbers('three counts, such as "16,24,24"').optional(),
  visionLayers: whole(1, 1024).default(2),
  visionHidden: whole(4, 2 ** 20).default(32),
  visionHeads: whole(1, 4096).default(2),
  visionFfn: whole(1, 2 ** 22).default(64),
  /** The tower's layers that see a whole image. The others see one window. */
  fullLayers: numbers('none, or layers counted from 0, such as "7,15"').optional(),
  /** The sides of a patch and of an attention window, both in pixels. */
  patch: whole(1, 64).default(4),
  window: whole(1, 2 ** 16).default(16),
  /** The projector merges `merge` × `merge` patches into one token. */
  merge: whole(1, 8).default(2),
  /** A patch spans this many video frames. A still picture is repeated to fill them. */
  patchFrames: whole(1, 8).default(2),
  /** An image is resized until its area lies between these two. */
  minPixels: withRole("reach", whole(1).optional()),
  maxPixels: withRole("reach", whole(1).optional()),
  /** The token that stands for each part of an image. The data settles it. */
  imageId: whole(0).optional(),
  /** The parts of the model that do not train. */
  freeze: withRole("choice", someOf(PARTS).default("none")),
});

type Fields = z.infer<typeof qwenVlFields>;

export type QwenVlConfig = Fields &
  DecoderConfig &
  Required<Pick<Fields, "ropeSections" | "fullLayers" | "minPixels" | "maxPixels">>;

/** Without model.maxPixels, an image may take up to this many tokens. */
const USUAL_TOKENS = 16;

export function completeQwenVl(given: Record<string, unknown>, seqLength: number): QwenVlConfig {
  const fields = completeDecoder(qwenVlFields.parse(given), seqLength);
  const [pairs, tokenArea] = [fields.headDim / 2, (fields.patch * fields.merge) ** 2];
  const perSide = Math.floor((3 * pairs) / 8) || 1;
  const config = {
    ...fields,
    ropeSections: fields.ropeSections ?? [pairs - 2 * perSide, perSide, perSide].join(),
    fullLayers: fields.fullLayers ?? `${fields.visionLayers - 1}`,
    minPixels: fields.minPixels ?? tokenArea,
    maxPixels: fields.maxPixels ?? Math.max(USUAL_TOKENS * tokenArea, fields.minPixels ?? 0),
  };
  const fault = faultOf(config);
  if (fault) throw new InputError(`${fault}.`);
  return config;
}

function faultOf(config: QwenVlConfig): string | undefined {
  const { visionLayers, visionHidden, visionHeads, headDim, patch, merge, window, minPixels, maxPixels } = config;
  const [sections, visionHeadDim] = [numbersIn(config.ropeSections), visionHidden / visionHeads];
  if (sections.length !== 3 || sum(sections) !== headDim / 2) {
    return `model.ropeSections is "${sections}", but must be three counts that add up to half the head size, ${headDim / 2}`;
  }
  if (visionHeadDim % 4 !== 0 || visionHeadDim > MAX_HEAD_DIM) {
    return `model.visionHidden / model.visionHeads is ${visionHidden} / ${visionHeads}, but must be a multiple of 4, up to ${MAX_HEAD_DIM}`;
  }
  if (numbersIn(config.fullLayers).some((layer) => layer >= visionLayers)) {
    return `model.fullLayers is "${config.fullLayers}", but the tower's layers are 0 to ${visionLayers - 1}`;
  }
  if (window < patch * merge)
    return `model.window (${window}) must be at least model.patch × model.merge (${patch * merge})`;
  if (minPixels > maxPixels) return `model.minPixels (${minPixels}) cannot exceed model.maxPixels (${maxPixels})`;
  if (PARTS.every((part) => config.freeze.includes(part)))
    return "model.freeze names every part, so nothing would train. Leave one out";
}
