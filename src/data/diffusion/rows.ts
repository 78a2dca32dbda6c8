import type { Rows } from "../batch.ts";
import type { ClipEntry } from "../clips/clip.ts";
import { pack } from "../packing.ts";
import { normals, randomKey, uniformAt } from "../random.ts";
import { collatePacks, type DiffusionInputs, type NoisySample } from "./collate.ts";
import { objectiveOf } from "./objectives.ts";
import { countPatches, patchify } from "./patches.ts";
import type { Lexicon } from "./words.ts";

export interface RowSettings {
  model: DiffusionInputs;
  lexicon: Lexicon;
  seed: number;
  globalBatch: number;
  seqLength: number;
  /** The most in a row. */
  samples: number;
  textDropout: number;
  /** Of ln σ. */
  sigmaMean: number;
  sigmaStd: number;
}

/**
 * A sample's noise level, noise and text dropout follow from the seed, the epoch and its place among `entries`.
 * So neither the layout nor the packing changes them.
 */
export function noisyRows(entries: readonly ClipEntry[], stream: string, settings: RowSettings): Rows {
  const { model, lexicon, seed, globalBatch, seqLength, samples } = settings;
  const lengths = entries.map(({ shape }) => countPatches(shape, model.patch));
  const packs = samples > 1 ? pack(lengths, seqLength, samples) : entries.map((_, index) => [index]);

  const noisy = async (index: number, epoch: number): Promise<NoisySample> => {
    const { shape, caption, fps } = entries[index];
    const { clip, embedding } = await entries[index].load();
    const keyOf = (what: string): number => randomKey(seed, stream, what, epoch, index);
    const sigma = Math.exp(settings.sigmaMean + settings.sigmaStd * normals(keyOf("sigma"), 1)[0]);
    const isTextDropped = uniformAt(keyOf("dropout"), 0) < settings.textDropout;
    const noise = normals(keyOf("noise"), clip.values.length);
    const pair = objectiveOf(model).trainingPair(patchify(clip, model.patch), noise, sigma);
    return { shape, ...pair, fps, text: isTextDropped ? [] : (embedding ?? lexicon.encode(caption)) };
  };

  return {
    size: packs.length,
    async batch(visits) {
      const rows = visits.map(({ index, epoch }) => Promise.all(packs[index].map((member) => noisy(member, epoch))));
      return collatePacks(await Promise.all(rows), model, { sequences: globalBatch, length: seqLength, samples });
    },
  };
}
