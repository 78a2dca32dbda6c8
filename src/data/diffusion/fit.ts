import { InputError } from "../../errors.ts";
import type { ClipEntry, ClipShape } from "../clips/clip.ts";
import { countPatches, describeShape } from "./patches.ts";

export interface SizeLimits {
  patch: number;
  maxFrames: number;
  /** In patches. */
  maxSide: number;
}

/** Why a model has no positions for a clip of this shape, if it has none. */
export function exceededLimit({ frames, height, width }: ClipShape, model: SizeLimits): string | undefined {
  if (frames > model.maxFrames) return `more frames than model.maxFrames (${model.maxFrames})`;
  if (Math.max(height, width) <= model.maxSide * model.patch) return undefined;
  return `more patches on a side than model.maxSide (${model.maxSide})`;
}

/** Leaves out, and counts, the samples that are too large for the model or for a sequence of `room` tokens. */
export function keepFitting(
  all: readonly ClipEntry[],
  model: SizeLimits,
  { path, room }: { path: string; room: number },
): { entries: ClipEntry[]; warnings: string[] } {
  const byFault = Map.groupBy(all, ({ shape }) => {
    const isTooLong = countPatches(shape, model.patch) > room;
    return exceededLimit(shape, model) ?? (isTooLong ? `more patches than data.seqLength (${room})` : "");
  });
  const warnings = [...byFault]
    .filter(([fault]) => fault !== "")
    .map(([fault, entries]) => {
      const example = describeShape(entries[0].shape);
      return `${path}: left out ${entries.length} of ${all.length} samples, such as one of ${example}, with ${fault}.`;
    });
  const entries = byFault.get("");
  if (!entries) throw new InputError(`${warnings.join(" ")} None is left. Raise that limit.`);
  return { entries, warnings };
}
