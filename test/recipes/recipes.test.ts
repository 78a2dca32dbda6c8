import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readRecipe } from "../../src/cli/recipes.ts";
import { MemoryStore } from "../../src/io/store/memory-store.ts";
import { countWorkers, idleSettings } from "../../src/parallel/layout.ts";
import { plan } from "../../src/planner/request.ts";
import { LARGE_RECIPES } from "../../src/recipes/large-models.ts";
import { DIT_RECIPES } from "../../src/recipes/nemo-dit.ts";
import { TEXT_RECIPES } from "../../src/recipes/nemo-text.ts";
import { findRecipe, recipes } from "../../src/recipes/recipes.ts";
import { weightSpecs } from "../../src/train/blocks.ts";
import { sizeOf } from "../../src/train/checkpoint/whole-tensors.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { draftRecipe, fitLayout, resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { sum } from "../../src/util/math.ts";

const NAMES = Object.keys(recipes).filter((name) => recipes[name].full);
const SCALED = Object.keys({ ...TEXT_RECIPES, ...LARGE_RECIPES, ...DIT_RECIPES });

const fullOf = (name) => fitLayout(draftRecipe(recipes[name].full, {}), Number.POSITIVE_INFINITY);
const countParameters = (model, lora?) => sum(weightSpecs(model, lora).map(sizeOf));

describe("full size", () => {
  test.each(NAMES)("%s resolves, and needs no files", (name) => {
    const { model, data } = fullOf(name);
    expect([model.from, data.path, data.autoMicroBatch]).toEqual([undefined, "builtin:mock", undefined]);
    expect(recipes[name].full.data.seqLength).toBeGreaterThan(0);
    if (model.type !== "dit") expect(recipes[name].full.model.vocab).toBeGreaterThan(0);
  });

  test.each(Object.keys(DIT_RECIPES))("%s has mock latents that fit its sequence and its positions", (name) => {
    const { model, data } = fullOf(name);
    const side = data.imageSize / model.patch;
    const tokens = side ** 2 * data.frames * (data.packing ? data.packSamples : 1);
    expect(data.seqLength - tokens).toBeOneOf([0, 4]); // NeMo pads 256 patches to 260.
    expect(side).toBeLessThanOrEqual(model.maxSide);
    expect(data.frames).toBeLessThanOrEqual(model.maxFrames);
  });

  const expected = JSON.parse(readFileSync(new URL("parameter-counts.json", import.meta.url), "utf8"));

  test.each(Object.keys(expected))("%s has as many parameters as in transformers", async (name) => {
    const overrides = { "lora.rank": 0 };
    expect((await plan(recipes[name].full, { overrides })).parameters).toBe(expected[name]);
  });

  test("the 70B adapter has a pair of factors for each of four projections", () => {
    const { model, lora } = fullOf("llama2-70b-lora");
    const perLayer = 16 * (2 * (8192 + 8192) + 2 * (8192 + 1024));
    expect(countParameters(model, lora) - countParameters(model)).toBe(80 * perLayer);
  });
});

describe("scaled down", () => {
  const character = ({ model, data, lora, trainer, parallel: { sp } }) => {
    const { type, variant, experts } = model;
    return { type, variant, hasExperts: experts > 0, packing: data.packing, lora, precision: trainer.precision, sp };
  };

  test.each(SCALED)("%s keeps its character in at most eight workers", (name) => {
    const [small, full] = [resolveRecipe(recipes[name].recipe), fullOf(name)];
    expect(character(small)).toEqual(character(full));
    const workers = countWorkers(small.parallel);
    const hasRoom = workers / small.parallel.dp < 8;
    for (const kind of ["tp", "cp", "pp", "ep", "virtualStages", ...(hasRoom ? ["dp"] : [])]) {
      expect(small.parallel[kind], kind).toBe(Math.min(full.parallel[kind], 2));
    }
    expect(small.parallel.shard).toBe(idleSettings(full.parallel).length > 0 ? "none" : full.parallel.shard);
    expect(workers).toBeLessThanOrEqual(8);
  });

  const distinct = new Map(SCALED.map((name) => [JSON.stringify(recipes[name].recipe), name]));

  test.each([...distinct.values()])("%s is ready to train with no arguments", async (name) => {
    const { recipe, warnings } = await prepareRun(new MemoryStore(), recipes[name].recipe, {});
    expect(recipe.data.seqLength).toBe(recipes[name].recipe.data.seqLength);
    expect(warnings).toEqual(recipe.lora.rank > 0 ? [expect.stringContaining("Without model.from")] : []);
  });
});

describe("names", () => {
  test.each(SCALED.filter((name) => name !== "dit-dreambooth"))("NeMo's name finds %s", (name) => {
    expect(findRecipe(recipes[name].upstream)).toBe(recipes[name]);
  });

  test("our own name comes before NeMo's", () => {
    expect(findRecipe("dreambooth")).toBe(recipes.dreambooth);
    expect(findRecipe("constructor")).toBeUndefined();
  });

  test("the command line takes either, and suggests either", async () => {
    const { full } = await readRecipe("pretrain_ditllama30b_stage3_mock_with_pp");
    expect(full.parallel).toMatchObject({ tp: 4, pp: 4, cp: 8 });
    await expect(readRecipe("pretrain_7b_pak")).rejects.toThrow('Did you mean "pretrain_7b_pack"?');
    await expect(readRecipe("dit-7b-pak")).rejects.toThrow('Did you mean "dit-7b-pack"?');
  });
});
