import { NONE } from "../../kernels/kernel.ts";
import type { Batch } from "../batch.ts";
import type { ClipShape } from "../clips/clip.ts";
import type { TrainingPair } from "./objective.ts";
import type { ObjectiveName } from "./objectives.ts";
import { countPatches } from "./patches.ts";
import { sinusoids } from "./sinusoids.ts";

const DEFAULT_FPS = 30;

/** Word ids, or the rows of an embedding. With none the sample attends to nothing, which equals attending to zeros. */
export type Text = readonly number[] | Float32Array;

/** What the network is asked about one sample. The input and any target are [patches, features]. */
export interface NoisySample extends Omit<TrainingPair, "target"> {
  shape: ClipShape;
  target?: Float32Array;
  fps?: number;
  text: Text;
}

/** What making a batch needs to know of the model. */
export interface DiffusionInputs {
  objective?: ObjectiveName;
  patch: number;
  channels: number;
  hidden: number;
  text: "words" | "embeddings";
  textLength: number;
  textDim: number;
}

export function featuresOf({ patch, channels }: DiffusionInputs): number {
  return patch * patch * channels;
}

export function fpsWidthOf({ hidden }: DiffusionInputs): number {
  return Math.min(256, hidden);
}

/**
 * Lays each pack's samples end to end in a row, and their texts likewise. A sample's place in its pack is its segment.
 */
export function collatePacks(
  packs: readonly (readonly NoisySample[])[],
  model: DiffusionInputs,
  { sequences, length, samples }: { sequences: number; length: number; samples: number },
): Batch {
  const { patch, hidden, textLength, textDim } = model;
  const [features, fpsWidth, textRoom] = [featuresOf(model), fpsWidthOf(model), samples * textLength];
  const [tokens, textTokens, hasWords] = [sequences * length, sequences * textRoom, model.text === "words"];
  const fields = {
    patches: new Float32Array(tokens * features),
    targets: new Float32Array(tokens * features),
    errorScales: new Float32Array(tokens),
    segments: new Uint32Array(tokens).fill(NONE),
    positions: new Uint32Array(tokens).map((_, token) => token % length),
    frame: new Uint32Array(tokens),
    row: new Uint32Array(tokens),
    column: new Uint32Array(tokens),
  };
  const rowFields = {
    noise: new Float32Array(sequences * samples * hidden),
    fps: new Float32Array(sequences * samples * fpsWidth),
    text: hasWords ? new Uint32Array(textTokens).fill(NONE) : new Float32Array(textTokens * textDim),
    textSegments: new Uint32Array(textTokens).fill(NONE),
    textPositions: new Uint32Array(textTokens).fill(NONE),
    // Expert choice ranks whole samples, even where a rank holds some of their tokens.
    wholeSegments: fields.segments,
    wholePositions: fields.positions,
  };

  let targetCount = 0;
  for (const [sequence, members] of packs.entries()) {
    let [token, textToken] = [sequence * length, sequence * textRoom];
    for (const [segment, sample] of members.entries()) {
      const { shape, input, target, level, errorScale = 1, fps = DEFAULT_FPS, text } = sample;
      rowFields.noise.set(sinusoids(level, hidden), (sequence * samples + segment) * hidden);
      rowFields.fps.set(sinusoids(fps, fpsWidth, 1), (sequence * samples + segment) * fpsWidth);
      fields.patches.set(input, token * features);
      if (target) fields.targets.set(target, token * features);
      const [down, across, count] = [shape.height / patch, shape.width / patch, countPatches(shape, patch)];
      for (let index = 0; index < count; index++, token++) {
        fields.segments[token] = segment;
        fields.errorScales[token] = errorScale;
        fields.frame[token] = Math.floor(index / across / down);
        fields.row[token] = Math.floor(index / across) % down;
        fields.column[token] = index % across;
      }
      targetCount += count;

      const width = hasWords ? 1 : textDim;
      const kept = text.slice(0, textLength * width);
      rowFields.text.set(kept, textToken * width);
      for (let position = 0; position < kept.length / width; position++, textToken++) {
        rowFields.textSegments[textToken] = segment;
        rowFields.textPositions[textToken] = position;
      }
    }
  }
  return { fields, rowFields, targetCount };
}
