import { test, vi } from "vitest";
import { expectOneRankResults } from "../support/layouts.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";

vi.setConfig({ maxConcurrency: 2 });
reuseWorkers();

// families.test.ts has tp=2 with pp=2.
const FOR_ALL = ["tp=3", "dp=2 shard=full", "pp=2 virtualStages=2 recompute"];

test.concurrent.each([
  ...["bert", "t5", "qwen-vl"].flatMap((family) => FOR_ALL.map((kinds) => `${family} ${kinds} layers=4`)),
  "bert tp=2 sp cp=2 layers=4 dropout=0.3",
  "bert cp=3 pp=2 layers=2 recompute attentionDropout=0.3",
  "bert tp=3 cp=2 context=ulysses layers=2 attentionDropout=0.3",
  "t5 pp=3 layers=4", // One stage ends just where the encoder does.
  "t5 tp=2 sp dp=2 shard=optimizer tieEmbeddings=false layers=2 dropout=0.3 attentionDropout=0.3",
  "qwen-vl tp=2 sp cp=2 layers=4",
  "qwen-vl pp=2 dp=2 shard=full freeze=vision layers=2",
  "qwen-vl tp=2 pp=2 freeze=vision,language layers=2", // The last stage trains nothing.
])("%s", (words) => expectOneRankResults(`${words} transport=shared`));
