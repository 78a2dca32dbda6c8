// A plugin in JavaScript, with what the examples leave out: an op with a weight, a whole layer, and tile parameters.
import * as lab from "shardlab/extend";

function mapped(name, expression, x, other, isPerColumn) {
  const y = lab.emptyLike(name, x);
  const kernel = {
    name,
    buffers: { x: "read quads", other: "read quads", y: "write quads" },
    sizes: { period: isPerColumn ? lab.quadsIn(lab.widthOf(x)) : lab.quadsOf(x) },
    grid: lab.oneThreadEach(lab.quadsOf(x)),
    code: () => `fn run(quad: u32) { store_y(quad, load_x(quad) ${expression} load_other(quad % params.period)); }`,
    flops: 0,
  };
  lab.launch(kernel, { x, other, y });
  return y;
}

const gain = lab.defineOp({
  name: "gain",
  forward: (x, weight) => mapped("gain", "*", x, weight, true),
  backward: ({ dY }, x, weight) => [mapped("gain", "*", dY, weight, true), lab.columnSums(mapped("gain", "*", dY, x))],
  sample: (random) => [random.matrix(5, 7), random.matrix(1, 7)[0]],
});

// Attention and the feed-forward block read the same input, side by side.
lab.defineFamily({
  name: "gained",
  fields: { form: lab.field.oneOf("tanh", "erf") },
  layer(root, { hidden, heads, headDim, ffn, initStd: std, normEps, form }, index) {
    const scope = root.at("model.layers").at(index);
    const width = heads * headDim;
    const norm = lab.rmsNormAt(scope.at("norm"), hidden, normEps);
    const project = scope.linear({ from: hidden, to: { q_proj: width, k_proj: width, v_proj: width }, std });
    const [attend, merge] = [scope.attention(), scope.linear({ from: width, to: { o_proj: hidden }, std })];
    const expand = scope.linear({ from: hidden, to: { expand: ffn }, std });
    const weight = scope.at("gain").vector("weight", ffn, 1);
    const contract = scope.linear({ from: ffn, to: { contract: hidden }, std });
    return ({ hidden: stream }, { rotary, mask }) => {
      const x = norm(stream);
      const mixed = merge(attend({ ...lab.rope(project(x), rotary, 1), mask, headDim, scale: headDim ** -0.5 }));
      return { hidden: lab.add(lab.add(stream, mixed), contract(gain(lab.gelu(expand(x), form), weight))) };
    };
  },
  sharding: () => ({ splits: { expand: "output", gain: "output", contract: "input" } }),
});

lab.defineMatmul({ name: "own-tile-8x4", change: "", registers: [8, 4], threads: [2, 4], source: "blocks" });
lab.defineMatmul({ name: "own-tile-48", change: "", registers: [4, 4], threads: [12, 12], source: "staged" });
