/**
 * Samples clips from a trained denoiser, with classifier-free guidance. The denoiser runs with and without the text,
 * and its output is pushed further in the direction in which the text moved it. The samples then follow the prompt more
 * closely, but vary less.
 *
 * Ho and Salimans, 2022, "Classifier-Free Diffusion Guidance", arXiv:2207.12598.
 */
import { InputError } from "../../errors.ts";
import { parseOptions, real, whole } from "../../fields.ts";
import { ceilDiv, range } from "../../util/math.ts";
import type { Batch } from "../batch.ts";
import type { Clip, ClipShape } from "../clips/clip.ts";
import { normals, randomKey } from "../random.ts";
import { collatePacks, type DiffusionInputs, featuresOf, type NoisySample, type Text } from "./collate.ts";
import { exceededLimit, type SizeLimits } from "./fit.ts";
import type { Network, StepListener } from "./objective.ts";
import { objectiveOf } from "./objectives.ts";
import { countPatches, parseShape, shapeField, unpatchify } from "./patches.ts";
import { Lexicon } from "./words.ts";

/** A caption, or for `model.text=embeddings` the rows of its embedding. The empty caption asks for anything. */
export type Prompt = string | Float32Array;

export interface SampleOptions {
  /** Noise levels. Under EDM, each but the last runs the model twice. The default is 35. */
  steps?: number;
  /** w in D + w · (D − D without the text). 0 is none, and the default is 1.5. */
  guidance?: number;
  seed?: number;
  /** Frames, height and width, such as "1x16x16". The default is that of the largest sample in the training data. */
  size?: string;
  /** Leaves the LoRA adapter out, to draw as the model did before its fine-tuning. */
  base?: boolean;
  /**
   * Hears of each noise level: the noisy clips, scaled as the model sees them, and its guess at the clean ones. Flow
   * matching starts from pure noise, whose `sigma` is `Infinity`.
   */
  onStep?(step: { sigma: number; noisy: Clip[]; denoised: Clip[] }): void;
  /** Hears what the user should know, such as the words of a prompt that the model has never seen. */
  onWarning?(warning: string): void;
}

/** Runs the network on a batch of one sample a row, and returns its output, [sequences · length, features]. */
export type Predict = (batch: Batch, shape: { sequences: number; length: number }) => Promise<Float32Array>;

interface SampledModel extends DiffusionInputs, SizeLimits {
  words: string;
  sampleSize: string;
  sampleFps?: number;
}

const OPTIONS = {
  steps: whole(1, 1000).default(35),
  guidance: real("a number from -1 to 100", (value) => value >= -1 && value <= 100).default(1.5),
  seed: whole(0, Number.MAX_SAFE_INTEGER).default(0),
  size: shapeField.optional(),
};

/** The most that go through the network at once. */
const BATCH_TOKENS = 4096;
const MAX_VALUES = 2 ** 26;

/** One clip for each prompt. A clip's noise follows from the seed and its place in the list. */
export async function drawClips(
  predict: Predict,
  model: SampledModel,
  prompts: readonly Prompt[],
  { onStep, onWarning, ...options }: Omit<SampleOptions, "base">,
): Promise<Clip[]> {
  if (!Array.isArray(prompts) || !prompts.every((prompt) => typeof prompt === "string" || isNumbers(prompt))) {
    throw new InputError('The prompts must be a list of captions, such as ["a red circle"], or of embeddings.');
  }
  const { steps, guidance, seed, size = model.sampleSize } = parseOptions(OPTIONS, options);
  const shape = checkedShape(size, model);
  const each = countPatches(shape, model.patch) * featuresOf(model);
  if (each * prompts.length > MAX_VALUES) {
    throw new InputError(`${prompts.length} samples of ${size} are too many to hold at once. Ask for fewer.`);
  }
  const texts = encodePrompts(prompts, model, onWarning);
  const noise = new Float32Array(each * prompts.length);
  for (const index of prompts.keys()) noise.set(normals(randomKey(seed, "sample", index), each), index * each);

  const clipsOf = (x: Float64Array): Clip[] =>
    prompts.map((_, index) =>
      unpatchify(x.subarray(index * each, (index + 1) * each), { ...shape, channels: model.channels }, model.patch),
    );
  const network = guidedNetwork(predict, model, { shape, texts, guidance });
  const report: StepListener = ({ sigma, noisy, denoised }) =>
    onStep?.({ sigma, noisy: clipsOf(noisy), denoised: clipsOf(denoised) });
  return clipsOf(await objectiveOf(model).sample(network, noise, steps, report));
}

/** Under every objective the denoised clip is linear in the network's output, so guiding one guides the other. */
function guidedNetwork(
  predict: Predict,
  model: SampledModel,
  { shape, texts, guidance }: { shape: ClipShape; texts: readonly Text[]; guidance: number },
): Network {
  const length = countPatches(shape, model.patch);
  const each = length * featuresOf(model);
  const fps = shape.frames > 1 || parseShape(model.sampleSize).frames === 1 ? model.sampleFps : undefined;
  // Guidance runs each sample a second time, without its text.
  const asked = guidance === 0 ? texts : [...texts, ...texts.map((): Text => [])];
  const batches = ceilDiv(asked.length, Math.max(1, Math.floor(BATCH_TOKENS / length)));
  const sequences = ceilDiv(asked.length, batches);

  return async (input, level) => {
    const rows = asked.map((sampleText, index): NoisySample[] => {
      const start = (index % texts.length) * each;
      return [{ shape, input: input.subarray(start, start + each), level, fps, text: sampleText }];
    });
    const outputs = new Float32Array(batches * sequences * each);
    for (const first of range(batches).map((batch) => batch * sequences)) {
      const batch = collatePacks(rows.slice(first, first + sequences), model, { sequences, length, samples: 1 });
      outputs.set(await predict(batch, { sequences, length }), first * each);
    }
    const withText = new Float64Array(outputs.subarray(0, input.length));
    return guidance === 0
      ? withText
      : withText.map((value, i) => value + guidance * (value - outputs[input.length + i]));
  };
}

function checkedShape(size: string, model: SampledModel): ClipShape {
  const shape = parseShape(size);
  if (shape.height % model.patch !== 0 || shape.width % model.patch !== 0) {
    throw new InputError(`The size ${size} needs a height and a width that model.patch (${model.patch}) divides.`);
  }
  const exceeded = exceededLimit(shape, model);
  if (exceeded) throw new InputError(`The size ${size} has ${exceeded}. Ask for a smaller one.`);
  return shape;
}

function isNumbers(value: unknown): boolean {
  return ArrayBuffer.isView(value) || (Array.isArray(value) && value.every((item) => typeof item === "number"));
}

function encodePrompts(prompts: readonly Prompt[], model: SampledModel, warn?: (warning: string) => void): Text[] {
  if (prompts.length === 0) throw new InputError("There is no prompt. Give at least one.");
  const hasWords = model.text === "words";
  const texts = hasWords
    ? encodeCaptions(prompts, model, warn)
    : prompts.map((prompt) => checkedEmbedding(prompt, model));
  if (texts.some(({ length }) => length > model.textLength * (hasWords ? 1 : model.textDim))) {
    warn?.(`The model reads only the first ${model.textLength} ${hasWords ? "words" : "rows"} of a prompt.`);
  }
  return texts;
}

function encodeCaptions(prompts: readonly Prompt[], model: SampledModel, warn?: (warning: string) => void): Text[] {
  const captions = prompts.filter((prompt) => typeof prompt === "string");
  if (captions.length < prompts.length) throw new InputError("This model reads words, not embeddings. Give a prompt.");
  const lexicon = new Lexicon(model.words);
  const unknown = lexicon.unknownIn(captions);
  if (unknown.length > 0) {
    const known = model.words.split(" ").slice(0, 20).join(", ");
    warn?.(
      `The model has never seen "${unknown.join('", "')}", and ignores that. ${known ? `It knows ${known}.` : "It knows no words."}`,
    );
  }
  return captions.map((caption) => lexicon.encode(caption));
}

function checkedEmbedding(prompt: Prompt, { textDim }: SampledModel): Text {
  if (prompt === "") return [];
  if (typeof prompt === "string") {
    throw new InputError("This model reads text embeddings, not words. Give an embedding, or an empty prompt.");
  }
  if (prompt.length % textDim === 0 && prompt.every(Number.isFinite)) return prompt;
  throw new InputError(`A text embedding must be rows of model.textDim (${textDim}) finite numbers.`);
}
