/**
 * Data parallelism: replicas of the model see different tokens, so their gradients must be summed before the update.
 * The four algorithms give the same result, and differ in how much each replica holds:
 *
 *   parallel.shard   algorithm   shards                            file
 *   none             DDP         nothing                           ddp.ts
 *   optimizer        ZeRO-1      the optimizer's state             zero1.ts
 *   gradients        ZeRO-2      that and the gradients            zero2.ts
 *   full             FSDP        those and the weights             fsdp.ts
 *
 * This class is what train/step.ts calls. It chooses an algorithm for each bucket, and passes the calls on to those.
 */

import { onBackward } from "../../graph/autodiff.ts";
import type { Fp8Shard } from "../../graph/fp8-weights.ts";
import { slice } from "../../graph/tensor.ts";
import { type Treatment, type WeightSpec, Weights } from "../../graph/weights.ts";
import type { MapWholeGradients, OwnedPart } from "../../optim/optimizer.ts";
import { intersect, type Range } from "../../util/math.ts";
import { coalesced, collectivesOf } from "../collectives.ts";
import type { Mesh } from "../mesh.ts";
import { type DataParallelBucket, replicasOf } from "./bucket.ts";
import { DdpBucket } from "./ddp.ts";
import { FsdpBucket } from "./fsdp.ts";
import { mapWholeGradients } from "./whole-matrices.ts";
import { Zero1Bucket } from "./zero1.ts";
import { Zero2Bucket } from "./zero2.ts";

/** By `parallel.shard`. */
const ALGORITHMS = { none: DdpBucket, optimizer: Zero1Bucket, gradients: Zero2Bucket, full: FsdpBucket };

export class DataParallel {
  /** The model declares its weights here, which puts them into buckets. */
  readonly weights: Weights<DataParallelBucket>;

  constructor(
    private readonly mesh: Mesh,
    treatmentOf: (spec: WeightSpec) => Treatment,
  ) {
    const { shard } = mesh.layout;
    this.weights = new Weights((spec) => {
      const treatment = treatmentOf(spec);
      // A weight may have no other replica to share with, and a frozen one has nothing but itself to shard.
      const staysWhole = replicasOf(spec, mesh).size === 1 || (shard !== "full" && treatment.isFrozen);
      return new ALGORITHMS[staysWhole ? "none" : shard](spec, treatment, mesh);
    });
  }

  /** The buckets that are not frozen. */
  get trained(): DataParallelBucket[] {
    return this.weights.buckets.filter(({ treatment }) => !treatment.isFrozen);
  }

  /** Traces one block of the model. FSDP unshards the weights that the block uses, and reshards them when it ends. */
  readonly withWeights = <T>(block: () => T): T => {
    const { buckets } = this.weights;
    // Backward rules run in reverse order, so this one runs after all of the block's own.
    onBackward([], () => {
      for (const bucket of buckets) bucket.afterBlockBackward();
    });
    const result = block();
    for (const bucket of buckets) bucket.afterBlockForward();
    return result;
  };

  /**
   * After the last micro-batch, this completes the gradient of every row that the rank owns. With overlap, the runs of
   * rows in `reduced` have been summed over the replicas already.
   */
  reduceGradients(reduced: ReadonlyMap<DataParallelBucket, Range[]> = new Map()): void {
    coalesced("sum gradients", () => {
      for (const bucket of this.trained) {
        for (const rows of gapsIn(bucket.held("gradients"), reduced.get(bucket))) bucket.reduceGradients(rows);
        // Under every algorithm, tied and tensor-parallel copies of a weight also sum their parts of its gradient.
        const owned = bucket.ownedState("gradients");
        for (const partners of bucket.partners) collectivesOf(partners, "gradients").allReduce(owned, owned);
      }
    });
  }

  /** What this rank's optimizer is to update: all of each bucket under DDP, and one shard of it otherwise. */
  ownedParts(): OwnedPart[] {
    return this.trained.map((bucket) => ({
      weights: bucket.ownedState(bucket.exact),
      gradients: bucket.ownedState("gradients"),
      roundedWeights: bucket.dtype === "bf16" ? bucket.ownedState("weights") : undefined,
      state: (name) => bucket.ownedState(name),
      decays: bucket.decays,
      needsWholeMatrices: bucket.treatment.needsWholeMatrices,
      balanceRate: bucket.first.balanceRate,
      isPrimary: bucket.isPrimary,
    }));
  }

  /** What this rank owns of each matrix that is trained and held in fp8. It may own nothing of some. */
  fp8Shards(): Fp8Shard[] {
    return this.trained.flatMap((bucket) =>
      bucket.fp8Matrices.flatMap(({ rows, scaler }) => {
        const { start, count } = intersect(rows, bucket.owned);
        if (count === 0) return [];
        const [masters, weights] = ["masters", "weights"].map((kind) =>
          slice(bucket.ownedState(kind), start - bucket.owned.start, count),
        );
        return { masters, weights, scaler: this.weights.scalers.of(scaler) };
      }),
    );
  }

  readonly mapWholeGradients: MapWholeGradients = (transform) => mapWholeGradients(this.weights, this.mesh, transform);

  afterUpdate(): void {
    coalesced("gather weights", () => {
      for (const bucket of this.trained) bucket.afterUpdate();
    });
  }
}

/** The parts of `whole` that lie before, between and after some ascending `runs`. */
function gapsIn(whole: Range, runs: readonly Range[] = []): Range[] {
  const starts = [whole.start, ...runs.map(({ start, count }) => start + count)];
  const ends = [...runs.map(({ start }) => start), whole.start + whole.count];
  return starts.map((start, index) => ({ start, count: ends[index] - start })).filter(({ count }) => count > 0);
}
