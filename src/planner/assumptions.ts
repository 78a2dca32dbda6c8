/** What a plan's figures rest on, in sentences for its reader. */
import { alikeLayers, architectureOf, depthOf } from "../families.ts";
import { countChunks } from "../parallel/placement.ts";
import type { Recipe } from "../train/recipe/fields.ts";
import { RANGE_CAVEAT } from "./accuracy.ts";
import type { Hardware } from "./hardware.ts";
import { MOST_LAYERS_TRACED } from "./stage.ts";
import type { Hidden } from "./timing.ts";

export function fp8Caveat({ trainer }: Pick<Recipe, "trainer">, { name, tflopsFp8, local }: Hardware): string | false {
  return (
    trainer.precision === "fp8" &&
    !tflopsFp8 &&
    !local &&
    `The hardware "${name}" has no tflopsFp8, so fp8 is planned at bf16's rate. If it has no fp8 arithmetic, set trainer.precision=bf16.`
  );
}

export function assumptionsOf(recipe: Recipe, hardware: Hardware, hidden: Hidden): string[] {
  const { model, parallel } = recipe;
  const isSparse = architectureOf(model).sharding(model).experts > 0;
  const { matmulShare, attentionShare, bandwidthShare, overlapCost, groupedMatmulMicroseconds } = hardware;
  const [matmul, attention, bandwidth, slowing] = [matmulShare, attentionShare, bandwidthShare, overlapCost].map(
    (share) => `${Math.round(100 * share)}%`,
  );
  const isShared = parallel.transport === "shared";
  const onAdapter = [
    isShared
      ? "The ranks run one after another on this adapter, at the rates just measured, and no exchange waits."
      : "The ranks take turns on this adapter, at the rates just measured, and each exchange waits for a readback.",
    parallel.overlap && "parallel.overlap saves no time here, since all the ranks share one adapter.",
  ];
  const onCluster = [
    `Large matmuls reach ${matmul} of the peak, and small or narrow ones less. Attention reaches ${attention}. ` +
      `Memory and the links reach ${bandwidth} of their bandwidth.`,
    hidden === "traced"
      ? "Traffic hides as under Shardlab's parallel.overlap: a collective behind the work between its start and its " +
        "wait, and a step's gradients behind the last pass. ZeRO-1's and ZeRO-2's all-gather of the weights is exposed."
      : `Traffic that hides behind compute: ${hidden.join(", ") || "none"}.`,
    hidden.length > 0 && `Hidden traffic still costs ${slowing} of its time, since it takes some of the device.`,
    "The expected memory is what those programs would hold on an engine that allocates as it goes, and decides what fits.",
    fp8Caveat(recipe, hardware),
    isSparse &&
      groupedMatmulMicroseconds > 0 &&
      `Each matmul over experts has a fixed cost of ${groupedMatmulMicroseconds} µs (the hardware's groupedMatmulMicroseconds), ` +
        "which can be a third of a step. It differs much between engines, and between releases of one.",
    RANGE_CAVEAT,
    isShared && "Each rank has a device of its own, although parallel.transport=shared would run them all on one.",
  ];
  const lines = [
    "Memory and traffic are those of Shardlab's own programs. Another engine's will differ, and it needs room of its own.",
    depthOf(model) > Math.max(MOST_LAYERS_TRACED, 3 * countChunks(parallel)) &&
      alikeLayers(model).some(({ count }) => count > 3) &&
      `${parallel.overlap ? "Three or four" : "Three"} layers of each chunk were traced and one stands for the rest, ` +
        "so scratch memory is approximate.",
    parallel.ep > 1 && "Tokens spread evenly over the experts, in all but the worst-case memory.",
    parallel.ep > 1 &&
      !hardware.local &&
      "A token crosses the network once for each node that has experts of its own, and with sp only one tp rank sends it.",
    ...(hardware.local ? onAdapter : onCluster),
    "Loading data, validation, checkpoints and failures take no time.",
  ];
  return lines.filter((line) => line !== false);
}
