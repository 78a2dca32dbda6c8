// The ops of shardlab/nn against PyTorch in float64 (test/oracle/nn/make_op_fixture.py), and against finite differences.
import { readFileSync } from "node:fs";
import { afterAll, describe, expect, test } from "vitest";
import { compareWithDifferences } from "../../src/checks/differences.ts";
import { keepGradient, seedGradient } from "../../src/checks/gradients.ts";
import { poisoned } from "../../src/checks/poison.ts";
import { randomKey, uniformAt } from "../../src/data/random.ts";
import { Gpu } from "../../src/gpu/gpu.ts";
import { traceWithGradients, zeros } from "../../src/graph/autodiff.ts";
import { fuseAdditions } from "../../src/graph/passes/fuse.ts";
import { pruned } from "../../src/graph/passes/prune.ts";
import { padRows, state, unpadRows, widthOf } from "../../src/graph/tensor.ts";
import { output, trace } from "../../src/graph/trace.ts";
import { Workspace } from "../../src/graph/workspace.ts";
import { tuningFor } from "../../src/kernels/tuning.ts";
import * as nn from "../../src/nn.ts";
import { product, range } from "../../src/util/math.ts";
import { relativeError } from "../support/numbers.ts";

const CASES = JSON.parse(readFileSync(new URL("../fixtures/nn-ops.json", import.meta.url), "utf8"));

const gpu = await Gpu.open();
const tuning = tuningFor(gpu.adapter);
afterAll(() => gpu.close());

function values(seed, shape) {
  let word = seed * 7919 + 1;
  const dense = Float32Array.from(range(product(shape)), () => {
    word = (word * 48271) % 2147483647;
    return (2 * (word % 1024) - 1023) / 1024;
  });
  return state(`values ${seed}`, shape, "f32", () => padRows(dense, widthOf({ shape })));
}

/** The forward and backward programs of `build`, as a training step would have them, and then their readback. */
function programsOf(build, shapes) {
  const results = {};
  const passes = traceWithGradients(tuning, () => {
    const inputs = shapes.map((shape, at) => values(at + 1, shape));
    for (const [at, x] of inputs.entries()) {
      results[at] = zeros(x.shape);
      keepGradient(x, results, at);
    }
    results.y = build(...inputs);
    seedGradient(results.y, values(0, results.y.shape));
  });
  return { programs: fuseAdditions(pruned([...passes, trace(tuning, () => output(results))])), results };
}

async function run(build, shapes) {
  const { programs, results } = programsOf(build, shapes);
  const [workspace, io] = [new Workspace(gpu), { inputs: {}, outputs: {} }];
  for (const replay of workspace.load(poisoned(programs))) await replay(io);
  workspace.dispose();
  const read = (name) => {
    const [padded, width] = [new Float32Array(io.outputs[name]), widthOf(results[name])];
    const dense = unpadRows(padded, width);
    expect(
      padRows(dense, width).every((value, at) => value === padded[at]),
      "the padding is zero",
    ).toBe(true);
    return dense;
  };
  return { shape: results.y.shape, y: read("y"), gradients: shapes.map((_, at) => read(at)) };
}

const functionOf = (expression) =>
  new Function(...Object.keys(nn), "a", "b", "c", `return ${expression}`).bind(null, ...Object.values(nn));

test.each(CASES.map((one) => [one.expression, JSON.stringify(one.shapes), one]))(
  "%s of %s",
  async (_, __, expected) => {
    const actual = await run(functionOf(expected.expression), expected.shapes);
    expect(actual.shape).toEqual(expected.shape);
    expect(relativeError(actual.y, expected.y, 1e-3)).toBeLessThan(1e-5);
    for (const [at, gradient] of expected.gradients.entries()) {
      expect(relativeError(actual.gradients[at], gradient, 1e-3), `gradient ${at}`).toBeLessThan(2e-5);
    }
  },
);

test("the fixture has every op that needs no scope", () => {
  const others = "defineLoss defineModel dropout embedding field floats integers layerNorm linear parameter rmsNorm";
  const untested = Object.keys(nn).filter(
    (op) => !CASES.some(({ expression }) => new RegExp(`\\b${op}\\(`).test(expression)),
  );
  expect(untested.toSorted()).toEqual(others.split(" "));
});

test("batches and rows beyond a shader's longest loop come out whole", async () => {
  const count = 70_000;
  const batched = await run(
    (a, b) => nn.matmul(a, b),
    [
      [count, 1, 2],
      [count, 2, 1],
    ],
  );
  const byHand = await run(
    (a, b) => nn.sum(nn.mul(a, nn.transpose(b)), -1, true),
    [
      [count, 1, 2],
      [count, 2, 1],
    ],
  );
  expect(relativeError(batched.y, byHand.y)).toBeLessThan(1e-6);
  expect(relativeError(batched.gradients[1], byHand.gradients[1])).toBeLessThan(1e-6);
  const picked = await run((a) => nn.mean(nn.gather(a, 0, nn.tensor(Array(count).fill(1)))), [[3]]);
  const sliced = await run((a) => nn.mean(nn.slice(a, 0, 1, 2)), [[3]]);
  expect(relativeError(picked.gradients[0], sliced.gradients[0])).toBeLessThan(1e-3);
});

describe("fusion", () => {
  const launches = (expression, shapes) =>
    programsOf(functionOf(expression), shapes)
      .programs.slice(0, 2)
      .map((program) => program.map(({ kernel }) => kernel.name));

  test("a chain is one launch, and so is its gradient", () => {
    const chain = "add(mul(tanh(add(mul(a, 2), 1)), silu(a)), gelu(sub(a, 3)))";
    expect(launches(chain, [[3, 5]])).toEqual([["elementwise"], ["elementwise"]]);
  });

  test("a residual still joins its matmul", () => {
    expect(
      launches("add(a, matmul(a, b))", [
        [3, 5],
        [5, 5],
      ])[0],
    ).toEqual([expect.stringContaining("matmul")]);
  });

  test("a chain of more inputs and steps than a kernel takes is cut, and stays right", async () => {
    const shapes = Array(9).fill([2, 3]);
    const chain =
      (barrier) =>
      (...inputs) =>
        range(40).reduce((y, at) => barrier(nn.sin(nn.add(nn.mul(y, inputs[at % 9]), at))), inputs[0]);
    const [fused, apart] = [
      await run(
        chain((x) => x),
        shapes,
      ),
      await run(
        chain((x) => nn.transpose(nn.transpose(x))),
        shapes,
      ),
    ];
    expect(relativeError(fused.y, apart.y)).toBeLessThan(1e-5);
    expect(
      relativeError(
        fused.gradients.flatMap((one) => [...one]),
        apart.gradients.flatMap((one) => [...one]),
      ),
    ).toBeLessThan(1e-4);
  });
});

/** Each takes two earlier results, of any shapes, and a draw of whole numbers. All are smooth, as differences need. */
const MOVES = [
  (x, _, draw) => [nn.tanh, nn.sigmoid, nn.sin, nn.gelu, nn.silu, nn.logSigmoid][draw(6)](x),
  (x, y, draw) => [nn.add, nn.sub, nn.mul][draw(3)](x, nn.mean(y)),
  (x, _, draw) => nn.mul(x, nn.cos(nn.sum(x, draw(x.shape.length), true))),
  (x) => nn.div(x, nn.sqrt(nn.add(nn.pow(x, 2), 1))),
  (x, _, draw) => [nn.softmax, nn.logSoftmax][draw(2)](x, draw(x.shape.length)),
  (x, _, draw) => nn.transpose(x, draw(x.shape.length), draw(x.shape.length)),
  (x) => nn.reshape(x, [x.shape.at(-1), -1]),
  (x, _, draw) => nn.concat([x, nn.exp(nn.tanh(x))], draw(x.shape.length)),
  (x, _, draw) => nn.slice(x, -1, draw(x.shape.at(-1))),
  (x) => nn.tanh(nn.mul(nn.matmul(x, nn.transpose(x)), 0.2)),
  (x, y) => nn.add(nn.reshape(nn.mean(x, 0), [-1, 1]), nn.reshape(nn.mean(y, range(y.shape.length - 1)), [-1])),
];

test.each(range(10))("the random composition %i agrees with finite differences", async (seed) => {
  const apply = ([a, b]) => {
    let drawn = 0;
    const draw = (limit) => Math.floor(uniformAt(randomKey(seed, "composition"), drawn++) * limit);
    const results = [b, nn.mul(nn.reshape(a, [2, 3, 5]), b)];
    for (const _ of range(6))
      results.push(MOVES[draw(MOVES.length)](results.at(-1), results[draw(results.length)], draw));
    return nn.reshape(results.at(-1), [1, -1]);
  };
  const sample = (random) => [random.matrix(6, 5), random.matrix(3, 1)];
  expect(await compareWithDifferences(gpu, { name: "a composition", sample, apply })).toEqual({
    error: expect.any(Number),
  });
});

test.each([
  ["mul(a, b)", "mul cannot broadcast [3, 5] with [4, 2]"],
  ["matmul(a, b)", "matmul cannot multiply [3, 5] by [4, 2]"],
  ["concat([a, b])", "concat cannot join [3, 5] and [4, 2]"],
  ["mseLoss(a, b)", "mseLoss cannot compare [3, 5] with [4, 2]"],
  ["reshape(a, [-1, 4])", "reshape cannot turn [3, 5], which has 15 values, into [-1, 4]"],
  ["slice(a, 1, 2, 6)", "slice cannot take 2:6 along dimension 1 of [3, 5]"],
  ["sum(a, 2)", "sum needs a dimension of [3, 5], from -2 to 1, but was given 2"],
  ["sum(a, { dim: 1 })", "sum needs a dimension of [3, 5]"],
  ["gather(a, 1, tensor([0, 1], [2, 1]))", "gather cannot index [3, 5] with [2, 1]"],
  ["crossEntropy(a, tensor([0, 1]))", "crossEntropy cannot match the logits [3, 5] with the ids [2]"],
  ["crossEntropy(a, tensor([0, 1, 5]))", "ids [3] that go up to 5, but the logits [3, 5] have only 5 classes"],
  ["crossEntropy(a, sum(a, 1))", "crossEntropy needs ids"],
  ["relu(c)", "relu needs its operand to be a tensor of floats, but was given undefined"],
  ["attention(a, b, b, { headDim: 4 })", "attention cannot take q [3, 5], k [4, 2] and v [4, 2]"],
])("%s is refused", (expression, message) => {
  expect(() =>
    programsOf(functionOf(expression), [
      [3, 5],
      [4, 2],
    ]),
  ).toThrow(message);
});
