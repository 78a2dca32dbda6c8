// Our side of our_side.py: reads a request from standard input, writes the logits of each position and prints the rest.
import process from "node:process";
import { json } from "node:stream/consumers";
import { hostOptions, store } from "../../../src/cli/host.ts";
import { openSource } from "../../../src/train/checkpoint/source.ts";
import { scatter } from "../../../src/train/checkpoint/whole-tensors.ts";
import { Cluster } from "../../../src/train/cluster/cluster.ts";
import { deviceFor } from "../../../src/train/cluster/device.ts";
import { generateTokens } from "../../../src/train/inference/generate.ts";
import { onOneRank } from "../../../src/train/recipe/recipe.ts";

/** That of generation's smallest cache, so that both use the same programs. */
const CAPACITY = 256;

const request = (await json(process.stdin)) as { source: string; ids: number[]; tokens: number; out: string };
const { recipe, weights, warnings } = await openSource(store, request.source);
const cluster = await Cluster.open({ ...(await deviceFor(hostOptions())), recipe: onOneRank(recipe), trains: false });
try {
  await scatter(cluster, "weights", weights);
  for (const [position, id] of request.ids.entries()) {
    const [logits] = await cluster.all((rank) => rank.feed([id], position, CAPACITY));
    await store.append(request.out, new Uint8Array(logits.buffer));
  }
  const [tokens, times]: number[][] = [[], []];
  const greedy = { tokens: request.tokens, temperature: 0 };
  for await (const token of generateTokens(cluster, recipe.model, { tokens: request.ids }, greedy)) {
    tokens.push(token);
    times.push(performance.now());
  }
  // From the first token on, which leaves out the prompt.
  const tokensPerSecond = (1000 * (times.length - 1)) / (times[times.length - 1] - times[0]);
  console.log(JSON.stringify({ tokens, tokensPerSecond, warnings }));
} finally {
  await cluster.close();
}
