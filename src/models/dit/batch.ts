import type { Mask } from "../../graph/ops/attention.ts";
import type { Membership } from "../../graph/ops/modulation.ts";
import type { Rotary } from "../../graph/ops/rotary-table.ts";

import type { BatchShape } from "../architecture.ts";

/**
 * What a DiT needs of a micro-batch. Several samples may be packed into a sequence, and each is one segment.
 * tasks/diffusion.ts makes this, and data/diffusion/collate.ts lays out the fields behind it.
 */
export interface ClipBatch {
  shape: BatchShape;
  /** Which sample each token belongs to, so that adaLN can give the token its own sample's vectors. */
  members: Membership;
  /** The masks of self-attention and cross-attention. A patch sees only its own sample's patches and caption. */
  self: Mask;
  cross: Mask;
  /** How to rotate each patch's queries and keys, if the model has RoPE. */
  rotary?: Rotary;
  /**
   * Expert choice ranks all of a sample's patches, even if context parallelism leaves this rank only some. So it uses
   * this mask, which is like `self` but has a key for every token of the whole sequences.
   */
  wholeSamples?: Mask;
  /** Whether the loss multiplies each token's error by a factor that comes with the batch. */
  scalesErrors: boolean;
}
