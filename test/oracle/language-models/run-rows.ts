// Our side of `run_rows` in our_side.py: reads a request from standard input, writes the rows' logits and prints any
// warnings.
import process from "node:process";
import { json } from "node:stream/consumers";
import { hostOptions, store } from "../../../src/cli/host.ts";
import { firstVisits } from "../../../src/data/batch.ts";
import { scatter } from "../../../src/train/checkpoint/whole-tensors.ts";
import { Cluster } from "../../../src/train/cluster/cluster.ts";
import { deviceFor } from "../../../src/train/cluster/device.ts";
import { prepareRun } from "../../../src/train/prepare.ts";
import { rowLogits } from "../row-logits.ts";

const request = (await json(process.stdin)) as { overrides: Record<string, unknown>; out: string };
const { recipe, source, data } = await prepareRun(store, {}, request.overrides);
if (!source) throw new Error("The request has no model.from.");
const cluster = await Cluster.open({ ...(await deviceFor(hostOptions())), recipe, trains: false });
try {
  await scatter(cluster, "weights", source.weights);
  const logits = await rowLogits(cluster, recipe, await data.train.batch(firstVisits(data.train.size)));
  await store.append(request.out, new Uint8Array(logits.buffer));
  console.log(JSON.stringify({ warnings: source.warnings }));
} finally {
  await cluster.close();
}
