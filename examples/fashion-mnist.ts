// A classifier of Fashion-MNIST, trained from float arrays. It runs in Deno, in Node and in a page:
//   deno run -A fashion-mnist.ts [FOLDER or URL]      node fashion-mnist.ts [FOLDER or URL]      page.html?data=URL
import { FolderStore, Trainer } from "shardlab";
import * as nn from "shardlab/nn";

// Xiao et al. 2017, arXiv:1708.07747. Zalando Research publishes the images under the MIT licence.
const PUBLISHED = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion";
const asked = globalThis.document ? new URLSearchParams(location.search).get("data") : process.argv[2];
const source = asked ?? PUBLISHED;

/** Reads a gzipped IDX file, and drops its header. */
async function read(name: string, headerBytes: number): Promise<Uint8Array> {
  const isUrl = /^https?:/.test(source);
  const file = isUrl
    ? await fetch(`${source}/${name}`)
    : new Response((await new FolderStore(source).read(name)).slice());
  if (!file.ok || !file.body) throw new Error(`Cannot read ${source}/${name}: status ${file.status}.`);
  const unzipped = new Response(file.body.pipeThrough(new DecompressionStream("gzip")));
  return new Uint8Array(await unzipped.arrayBuffer(), headerBytes);
}

async function load(set: "train" | "t10k"): Promise<{ pixels: Float32Array; label: Uint8Array }> {
  const bytes = await read(`${set}-images-idx3-ubyte.gz`, 16);
  return {
    pixels: new Float32Array(bytes).map((byte) => byte / 255),
    label: await read(`${set}-labels-idx1-ubyte.gz`, 8),
  };
}

/** A block first declares its weights, like `__init__`, and then returns its `forward`. */
const mlp: nn.Block = (scope) => {
  const hidden = nn.linear(scope.at("hidden"), 28 * 28, 256);
  const output = nn.linear(scope.at("output"), 256, 10);
  return ({ pixels }) => {
    const flat = nn.reshape(pixels, [-1, 28 * 28]); // [batch, 28, 28] → [batch, 784]
    return { logits: output(nn.relu(hidden(flat))) }; // [batch, 10]
  };
};

nn.defineModel({
  name: "fashion-mlp",
  inputs: { pixels: nn.floats([28, 28]), label: nn.integers(10) },
  blocks: [mlp],
  loss: ({ logits, label }) => nn.crossEntropy(logits, label),
  data: async () => ({ train: await load("train") }),
});

const trainer = await Trainer.open({
  model: { type: "fashion-mlp" },
  data: { globalBatch: 128 },
  optim: { lr: 3e-3, warmupSteps: 20 },
  trainer: { epochs: 2 },
});
await trainer.run({
  onStep({ step, loss }) {
    if (step % 100 === 0) console.log(`Step ${step}: loss ${loss.toFixed(3)}`);
  },
});

const { pixels, label } = await load("t10k");
const { logits } = await trainer.predict({ pixels });
await trainer.close();

const right = label.filter((truth, image) => {
  const scores = logits.values.subarray(10 * image, 10 * (image + 1));
  return scores.indexOf(Math.max(...scores)) === truth;
});
console.log(`Test accuracy: ${((100 * right.length) / label.length).toFixed(1)}%`);
