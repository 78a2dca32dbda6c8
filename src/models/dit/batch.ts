import { Mask, type TokenPlaces } from "../../graph/ops/attention.ts";
import { type Membership, membership } from "../../graph/ops/modulation.ts";

import { input } from "../../graph/trace.ts";
import type { BatchShape } from "../family.ts";
import type { DitConfig } from "./config.ts";

/** A sequence is a pack of samples, and a sample is a segment. data/diffusion/collate.ts lays out the inputs. */
export interface ClipBatch {
  shape: BatchShape;
  members: Membership;
  /** What a patch sees of the other patches, and of the text: its own sample's. */
  self: Mask;
  cross: Mask;
  /** For expert choice: as `self`, but with keys for the whole sequences, of which this batch may have parts. */
  wholeSamples?: Mask;
}

export function clipBatch({ textLength, experts }: DitConfig, shape: BatchShape): ClipBatch {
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
    wholeSamples: experts > 0 ? seeing(placesOf("wholeSegments", "wholePositions", positions)) : undefined,
  };
}
