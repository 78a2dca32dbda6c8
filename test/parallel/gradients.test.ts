import { test, vi } from "vitest";
import { expectOneRankResults, withDepth } from "../support/layouts.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";

// Ranks spend much of their time waiting for readbacks, so two layouts fit side by side.
vi.setConfig({ maxConcurrency: 2 });
reuseWorkers();

const ALONE = [
  "tp=3",
  "tp=2 sp",
  "cp=3",
  "pp=3",
  "pp=2 virtualStages=2",
  "dp=2",
  "dp=3 shard=optimizer",
  "dp=2 shard=full",
  "recompute",
];

// A Mixtral has all of a Llama's parts but the dense feed-forward block, which only tensor parallelism treats differently.
test.concurrent.each(
  [
    ...ALONE.map((kind) => `mixtral ${kind}`),
    "mixtral dp=3 ep=3",
    "llama tp=3",
    "llama tp=2 sp cp=2 dropout=0.3 attentionDropout=0.3",
  ].map(withDepth),
)("%s", expectOneRankResults);

// Every pair of kinds is in gradients.long.test.ts.
test.concurrent.each([
  withDepth("mixtral tp=2 sp pp=2 tieEmbeddings globalBatch=8"),
  ...(process.env.SHARDLAB_LAYOUT ? [process.env.SHARDLAB_LAYOUT] : []),
])("%s", expectOneRankResults);
