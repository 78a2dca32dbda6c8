/**
 * Diffusion, which trains a DiT to make images and video clips from captions. Training adds Gaussian noise of a random
 * strength σ to a clip, and the model learns to undo it. Drawing starts from pure noise, and denoises it step by step.
 *
 *   training   clip + σ · noise ─► model(σ, caption) ─► squared error against a target
 *   drawing    noise ─► denoise a little ─► … ─► clip at σ = 0
 *
 * The host adds the noise, and makes the input and the target as `model.objective` prescribes: by EDM
 * (data/diffusion/edm.ts) or by flow matching (data/diffusion/flow.ts). So on the GPU this task is plain regression, with
 * no tokens and no perplexity. A share of the captions is dropped in training, so that drawing can compare the model
 * with and without its caption, which is classifier-free guidance.
 *
 * Karras et al. 2022, "Elucidating the Design Space of Diffusion-Based Generative Models", arXiv:2206.00364.
 * Ho and Salimans 2022, "Classifier-Free Diffusion Guidance", arXiv:2207.12598.
 */

import { z } from "zod";
import { samplesPerRow } from "../data/batch.ts";
import { SHAPES } from "../data/clips/builtin.ts";
import type { ClipCollection, ClipEntry } from "../data/clips/clip.ts";
import { gridOf } from "../data/clips/grid.ts";
import { drawClips, type Prompt } from "../data/diffusion/draw.ts";
import { keepFitting } from "../data/diffusion/fit.ts";
import { objectiveOf } from "../data/diffusion/objectives.ts";
import { countPatches, describeShape, parseShape } from "../data/diffusion/patches.ts";
import { mixWithPrior, planPrior } from "../data/diffusion/prior.ts";
import { noisyRows, type RowSettings } from "../data/diffusion/rows.ts";
import { Lexicon } from "../data/diffusion/words.ts";
import { splitScattered } from "../data/split.ts";
import { InputError } from "../errors.ts";
import { commaList, flag, nonNegative, real, text, whole } from "../fields.ts";
import { Mask, type TokenPlaces } from "../graph/ops/attention.ts";
import { membership } from "../graph/ops/modulation.ts";
import { squaredError } from "../graph/ops/squared-error.ts";
import { type Tensor, widthOf } from "../graph/tensor.ts";
import { input } from "../graph/trace.ts";
import type { Activations, BatchShape, ModelHead } from "../models/architecture.ts";
import type { ClipBatch } from "../models/dit/batch.ts";
import type { DitConfig } from "../models/dit/config.ts";
import { patchRotary } from "../models/dit/rotary.ts";
import { streamInput } from "../models/inputs.ts";
import { mul } from "../nn/elementwise.ts";
import { roundUp } from "../util/math.ts";
import { priorOf } from "./prior-preservation.ts";
import type { DataRequest, DataSettings, Task, TrainingData } from "./task.ts";

const fields = z.object({
  path: text("the path of a folder of images, an IDX file or tar shards").default(SHAPES),
  /** The number of patches in a sequence. Unless it is given, the data settles it. */
  seqLength: whole(1, 2 ** 20).default(16),
  /** The length that the data settled, if it did. While `seqLength` equals this, other data may settle it again. */
  autoSeqLength: whole(1).optional(),
  packing: flag.default(false),
  packSamples: whole(1, 1024).default(8),
  imageSize: whole(1, 4096).optional(),
  frames: whole(1, 4096).optional(),
  caption: text("a caption").optional(),
  classes: commaList("captions with commas between them").optional(),
  minScore: real("a number", Number.isFinite).optional(),
  /** The share of the samples that train without their caption. */
  textDropout: real("a number from 0 to 1", (value) => value >= 0 && value <= 1).default(0.2),
  /** In training, ln σ is drawn from a normal distribution with this mean, and the standard deviation `sigmaStd`. */
  sigmaMean: real("a number from -10 to 10", (value) => Math.abs(value) <= 10).default(0),
  sigmaStd: nonNegative.refine((value) => value <= 5, { error: "a number from 0 to 5" }).default(1),
  /** How many clips to draw for prior preservation. See prior-preservation.ts. */
  prior: whole(0, 4096).default(0),
  priorPrompt: text("a caption").optional(),
});

type Settings = DataSettings & z.infer<typeof fields>;
type Request = DataRequest<DitConfig, Settings>;

/** Without data.seqLength, a packed sequence has room for this many of the longest sample. */
const LONGEST_PER_PACK = 4;
/** Few steps keep a preview cheap, and a fixed seed shows the same samples sharpening as the run goes on. */
const PREVIEW = { prompts: 12, columns: 4, options: { steps: 10, seed: 0 } };

export const diffusion: Task<DitConfig, ClipBatch> = {
  data: { fields, isSettled: (isGiven) => isGiven("data.seqLength"), open },
  inputs,
  loss,
  lossUnit: "squared error",
  draw: drawClips,
};

/** No mask is causal, and each keeps the samples of a packed sequence apart. */
function inputs(config: DitConfig, shape: BatchShape): ClipBatch {
  const { textLength, experts } = config;
  const { sequences, length, positions, samples, stream } = shape;
  const placesOf = (segmentsName: string, positionsName: string, perSequence: number): TokenPlaces => ({
    segments: input(segmentsName, [sequences * perSequence], "u32"),
    positions: input(positionsName, [sequences * perSequence], "u32"),
  });
  const patches = placesOf("segments", "positions", length);
  const seeing = (keys?: TokenPlaces): Mask => new Mask(sequences, false, patches, keys);
  return {
    shape,
    members: membership(patches.segments, sequences, samples, stream),
    self: seeing(),
    cross: seeing(placesOf("textSegments", "textPositions", samples * textLength)),
    rotary: patchRotary(config, shape),
    wholeSamples: experts > 0 ? seeing(placesOf("wholeSegments", "wholePositions", positions)) : undefined,
    scalesErrors: objectiveOf(config).scalesErrors,
  };
}

/** Each patch's squared error. Padding belongs to no segment, and adds nothing. */
function loss({ scope, predict }: ModelHead, activations: Activations, { shape, scalesErrors }: ClipBatch): void {
  const [prediction] = predict(activations); // [tokens, patch · patch · channels]
  const scales = scalesErrors ? streamInput(shape, "errorScales", 1) : undefined; // [tokens, 1]
  const scaled = (x: Tensor): Tensor => (scales ? mul(x, scales) : x);
  const losses = squaredError(scaled(prediction), {
    targets: scaled(streamInput(shape, "targets", widthOf(prediction))),
    segments: streamInput(shape, "segments"),
    weight: input("targetWeight", [1], "f32"),
  });
  scope.report("loss", scope.wholeBatch(losses));
}

/** The frame rate at which to play what this model draws. */
export function playbackFps({ sampleFps }: Record<string, unknown>): number {
  return Number(sampleFps ?? 8);
}

async function open(request: Request): Promise<TrainingData> {
  const { model, data, seed, isGiven, trains } = request;
  const size = sizeOf(request);
  const found = await readClips(request, size);
  const isAuto = !isGiven("data.seqLength") || data.seqLength === data.autoSeqLength;
  const room = isAuto ? Number.POSITIVE_INFINITY : data.seqLength;
  const { entries, warnings } = keepFitting(found.entries, model, { path: data.path, room });

  const lengthOf = ({ shape }: ClipEntry): number => countPatches(shape, model.patch);
  const largest = entries.reduce((a, b) => (lengthOf(b) > lengthOf(a) ? b : a));
  const seqLength = isAuto ? lengthOf(largest) * (data.packing ? LONGEST_PER_PACK : 1) : room;

  const { train, validation } = splitScattered(entries, data.split);
  const captions = model.text === "words" ? train.map(({ caption }) => caption) : [];
  const inherited = new Lexicon(model.words);
  const lexicon = trains ? inherited.extended(captions, model.vocab) : inherited;
  const rows: RowSettings = { ...data, model, lexicon, seed, seqLength, samples: samplesPerRow(data) };
  const settled = { words: lexicon.list, sampleSize: describeShape(largest.shape), sampleFps: largest.fps };
  const prior = data.prior > 0 && trains ? planPrior(data, captions, checkedBase(request)) : undefined;
  const [config, previewPrompts] = [{ ...model, ...settled }, await promptsOf(train, model)];
  return {
    train: noisyRows(train, "train", rows),
    validation: noisyRows(validation, "validation", rows),
    fingerprint: found.fingerprint,
    warnings: [
      ...found.warnings,
      ...warnings,
      ...lexicon.warningsAbout(captions, model.textLength),
      ...cutEmbeddings(entries, model),
    ],
    settled: { model: settled, data: { ...size, seqLength, autoSeqLength: isAuto ? seqLength : undefined } },
    advice: prior?.warnings,
    async onStart(run) {
      const drawn = prior && (await priorOf(run, config, prior.prompts, seed));
      return drawn && noisyRows(mixWithPrior(train, drawn, largest.fps), "train", rows);
    },
    async preview(predict) {
      const { encodePng } = await import("../io/image/picture.ts");
      const clips = await drawClips(predict, config, previewPrompts, PREVIEW.options);
      return encodePng(gridOf(clips, PREVIEW.columns), playbackFps(config));
    },
  };
}

interface Size {
  imageSize: number;
  frames: number;
}

/** The size to read clips at. By default it is that of the run before, or else the size that the model draws at. */
function sizeOf({ model, data, origin }: Request): Size {
  const { frames, height, width } = parseShape(model.sampleSize);
  return {
    imageSize: data.imageSize ?? Number(origin?.imageSize ?? roundUp(Math.max(height, width), model.patch)),
    frames: data.frames ?? Number(origin?.frames ?? frames),
  };
}

function cutEmbeddings(entries: readonly ClipEntry[], { textLength }: DitConfig): string[] {
  const cut = entries.filter(({ embeddingRows = 0 }) => embeddingRows > textLength).length;
  if (cut === 0) return [];
  return [`${cut} of ${entries.length} text embeddings are cut to model.textLength (${textLength}) rows.`];
}

async function readClips({ store, model, data }: Request, { imageSize, frames }: Size): Promise<ClipCollection> {
  const { patch, channels } = model;
  if (imageSize % patch !== 0) {
    throw new InputError(`model.patch (${patch}) must divide data.imageSize (${imageSize}). Change one of them.`);
  }
  // The readers are imported late, because every rank loads this file too, and ranks read no files.
  const { openClips } = await import("../data/clips/open.ts");
  return openClips(store, {
    path: data.path,
    channels,
    patch,
    imageSize,
    frames,
    keepsProportions: data.packing,
    caption: data.caption,
    classes: data.classes?.split(",").map((name) => name.trim()),
    minScore: data.minScore,
    embeddingWidth: model.text === "embeddings" ? model.textDim : undefined,
  });
}

/** The words that the model knew before this run. That model is the one that draws the prior. */
function checkedBase({ model, origin }: Request): Lexicon {
  if (origin && model.text === "words") return new Lexicon(model.words);
  throw new InputError("data.prior needs model.from, and a model that reads words, to draw the prior.", "data.prior");
}

/** The prompts for previews, which come from the training data. */
async function promptsOf(entries: readonly ClipEntry[], { text: kind }: DitConfig): Promise<Prompt[]> {
  if (kind === "embeddings") {
    return Promise.all(entries.slice(0, PREVIEW.prompts).map(async (entry) => (await entry.load()).embedding ?? ""));
  }
  const captions = [...new Set(entries.map(({ caption }) => caption))];
  return Array.from({ length: PREVIEW.prompts }, (_, index) => captions[index % captions.length]);
}
