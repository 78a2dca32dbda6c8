import { afterAll, expect, test } from "vitest";
import { Contest, entrantsOf } from "../../src/bench/contest.ts";
import { matmul } from "../../src/bench/operations.ts";
import { withRig } from "../../src/bench/rig.ts";
import { kernelJobs } from "../../src/bench/suites/kernels.ts";
import { OP_CASES } from "../../src/checks/differences.ts";
import { checkOp } from "../../src/checks/doctor.ts";
import * as extend from "../../src/extend.ts";
import { Gpu } from "../../src/gpu/gpu.ts";
import { chooseMatmul } from "../../src/kernels/matmul/variants.ts";
import { tuningFor } from "../../src/kernels/tuning.ts";
import { usablePins } from "../../src/kernels/variants.ts";
import { findRecipe } from "../../src/recipes/recipes.ts";
import { ggufModel } from "../../src/train/gguf/architecture.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";

const { defineFamily, defineMatmul, defineOp, defineRecipe, emptyLike, field, launch, oneThreadEach } = extend;

const gpu = await Gpu.open();
afterAll(() => gpu.close());

test("the exports are the promised ones", () => {
  expect(Object.keys(extend).sort().join(" ")).toBe(
    "add checkGradient columnSums decoderInput decoderLayer decoderOutput defineFamily defineMatmul defineOp " +
      "defineRecipe emptyLike field gatedMlp gelu launch oneThreadEach oneWorkgroupEach quadsIn quadsOf residualStd " +
      "rmsNormAt rope rowsOf swiglu unroll widthOf",
  );
});

/** A tensor like x, from a WGSL expression in x, the gain g of its columns, and d. */
function mapped(name: string, expression: string, x, g, d = x) {
  const y = emptyLike(name, x);
  const code = () => `fn run(i: u32) {
    let x = load_x(i); let g = load_g(i % 2); let d = load_d(i); store_y(i, ${expression});
  }`;
  const buffers = { x: "read quads", g: "read quads", d: "read quads", y: "write quads" } as const;
  launch({ name, buffers, sizes: {}, grid: oneThreadEach(extend.quadsOf(x)), code, flops: 0 }, { x, g, d, y });
  return y;
}

/** y = g · relu(x), which has a kink. */
function scaledRelu(name: string, changes = {}) {
  const { y, dX, dG } = {
    y: "g * max(x, vec4f())",
    dX: "d * g * step(vec4f(), x)",
    dG: "d * max(x, vec4f())",
    ...changes,
  };
  return defineOp({
    name,
    forward: (x, g) => mapped(name, y, x, g),
    backward: ({ dY }, x, g) => [mapped(name, dX, x, g, dY), dG && extend.columnSums(mapped(name, dG, x, g, dY))],
    sample: (random) => [random.matrix(9, 7), random.matrix(1, 7)[0]],
  });
}

test("a right backward rule passes, kink and all", async () => {
  expect(await extend.checkGradient(scaledRelu("right"))).toMatchObject({ name: "right", passed: true });
});

test.each([
  ["two-percent-off", { dX: "1.02 * d * g * step(vec4f(), x)" }, "gradient of argument 1 is off"],
  ["one-row-wrong", { dX: "d * g * select(step(vec4f(), x), vec4f(1), i / 2 == 8)" }, "gradient of argument 1 is off"],
  ["no-gain-gradient", { dG: undefined }, "gradient of argument 2 is off"],
  ["dirty", { y: "g * max(x, vec4f()) + 1" }, "The result is not zero in its rows' padding"],
  ["misspelt", { y: "nonsense" }, "the kernel misspelt"],
])("the op %s fails its check", async (name, changes, message) => {
  scaledRelu(name, changes);
  expect(await checkOp(gpu, OP_CASES.get(name))).toMatchObject({
    passed: false,
    message: expect.stringContaining(message),
  });
});

test("a variant that is right only at round sizes is in a quick run, and fails its check there", async () => {
  defineMatmul({
    name: "no-edges",
    change: "It leaves sums in the padding.",
    accepts: ({ layout }) => layout === "nt",
    grid: ({ m, n }) => oneThreadEach(m * extend.quadsIn(n)),
    code: () => `fn run(task: u32) {
      var sums = vec4f();
      for (var i = 0u; i < 4 * params.a_pitch; i++) {
        let column = min(task % params.c_pitch * 4 + i % 4, params.n - 1);
        sums[i % 4] += dot(load_a(task / params.c_pitch * params.a_pitch + i / 4), load_b(column * params.b_pitch + i / 4));
      }
      store_c(task, sums);
    }`,
  });
  await withRig({ quick: true }, async (rig) => {
    const { adapter } = rig.gpu;
    const [operation, tuning] = [matmul("nt", 16, 16, 16), tuningFor(adapter)];
    const entrant = entrantsOf(operation, adapter, tuning).find(({ name }) => name === "no-edges");
    expect((await new Contest(rig, operation, tuning).check(entrant)).failure).toContain("dirty padding");

    const { kernels } = await kernelJobs({ adapter, tuning, tier: "small", depth: "quick" })[0].run(rig);
    expect(kernels).toMatchObject([{ isDefault: true }, { variant: "no-edges", time: undefined }]);
  });
});

test("a pin holds only while its variant is loaded, and for the products that it covers", () => {
  const pinned = { matmul: "mine" };
  expect(usablePins(pinned, [])).toEqual({});
  defineMatmul({ name: "mine", change: "", accepts: ({ m }) => m > 1, grid: () => oneThreadEach(1), code: () => "" });
  expect(usablePins(pinned, [])).toEqual(pinned);
  const chosen = (changes) =>
    chooseMatmul({ adapterClass: "apple", pinned }, { layout: "nt", m: 8, n: 8, k: 8, ...changes }).name;
  expect(chosen({})).toBe("mine");
  for (const declined of [{ m: 1 }, { groups: 2 }, { isScaled: true }, { k: 10_000 }]) {
    expect(chosen(declined)).toBe(declined.m === 1 ? "vector-32" : "registers-4x4");
  }
});

const TILES = { name: "a", change: "", registers: [4, 4], threads: [8, 8], source: "staged" };
const layer = () => {};

test.each([
  [() => defineMatmul({ ...TILES, name: "naive" }), 'The matmul variant "naive" exists already'],
  [() => defineMatmul({ ...TILES, registers: [3, 4] }), "each a multiple of 4"],
  [() => defineMatmul({ ...TILES, threads: [4, 4], registers: [8, 8] }), "two threads or more for each row"],
  [() => defineMatmul({ name: "a", change: "", code: () => "" }), 'needs "grid" to be a function'],
  [() => defineOp({ name: "a", forward() {}, backwards() {} }), 'Did you mean "backward"?'],
  [() => defineOp(), 'The op needs "name"'],
  [() => defineFamily({ name: "mistral", layer }), "exists already"],
  [() => defineFamily({ name: "a", layer, fields: { gain: 1 } }), "field.positive(1)"],
  [() => defineFamily({ name: "a", layer, fields: { hidden: field.whole(1) } }), "has model.hidden already"],
  [() => defineRecipe({ name: "mini-llama", description: "", recipe: {} }), "exists already"],
  [() => launch({ name: "stray" }, {}), "The kernel stray is launched outside any op"],
  [() => resolveRecipe({ model: { type: "snake" } }), "give --plugin FILE"],
])("bad input %# is refused with its reason", (define, message) => {
  expect(define).toThrow(expect.objectContaining({ name: "InputError", message: expect.stringContaining(message) }));
});

test("a plugin keeps a name that a built-in family or recipe took later, and no one can take it twice", () => {
  const family = { name: "qwen3", fields: { width: field.whole(3) }, layer: () => (activations) => activations };
  defineFamily(family);
  const { model } = resolveRecipe({ model: { type: "qwen3" } });
  expect(model.width).toBe(3);
  expect(() => ggufModel(model)).toThrow("does not map to llama.cpp's");
  expect(() => defineFamily(family)).toThrow('"qwen3"');

  const recipe = { name: "mini-deepseek", description: "Mine.", recipe: { model: { layers: 1 } } };
  defineRecipe(recipe);
  expect(findRecipe("mini-deepseek").description).toBe("Mine.");
  expect(() => defineRecipe(recipe)).toThrow('"mini-deepseek"');
});
