import { expect, it } from "vitest";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { openModelWeights } from "../../src/io/model-folder.ts";
import { expectInputError, safetensorsFile } from "./support.ts";

const INDEX = "m/model.safetensors.index.json";
const indexOf = (weightMap: Record<string, string>): string => JSON.stringify({ weight_map: weightMap });
const fileWith = (name: string, value: number): Uint8Array =>
  safetensorsFile(
    { [name]: { dtype: "F32", shape: [1], data_offsets: [0, 4] } },
    new Uint8Array(Float32Array.of(value).buffer),
  );

it("opens a single file", async () => {
  const store = new MemoryStore({ "mon modèle/model.safetensors": fileWith("a", 1) });
  const weights = await openModelWeights(store, "mon modèle/");
  expect(weights.path).toBe("mon modèle/model.safetensors");
  expect([...(await weights.read("a"))]).toEqual([1]);
});

it("follows an index to its shards", async () => {
  const files = { [INDEX]: indexOf({ a: "one", b: "two" }), "m/one": fileWith("a", 1), "m/two": fileWith("b", 2) };
  const weights = await openModelWeights(new MemoryStore(files), "m");
  expect(Object.fromEntries(weights.shapes)).toEqual({ a: [1], b: [1] });
  expect([...(await weights.read("a")), ...(await weights.read("b"))]).toEqual([1, 2]);
  await expectInputError(weights.read("c"), 'no tensor "c"');
});

it.each(["../other", "/other", "x/../../other", "..\\other", "C:other"])("refuses the shard name %s", async (file) => {
  const store = new MemoryStore({ [INDEX]: indexOf({ a: file }), other: fileWith("a", 1) });
  await expectInputError(openModelWeights(store, "m"), "not inside the model's folder");
});

it.each<[string, Record<string, string | Uint8Array>]>([
  ["m does not exist", {}],
  ["m is a file", { m: "" }],
  ["m has no model.safetensors", { "m/config.json": "{}", "m/training_args.bin": "" }],
  ["only pickled weights (pytorch_model.bin)", { "m/pytorch_model.bin": "" }],
  ['no "weight_map"', { [INDEX]: "{}" }],
  ['"one", which is missing', { [INDEX]: indexOf({ a: "one" }) }],
  ['puts "a" in one, which lacks it', { [INDEX]: indexOf({ a: "one" }), "m/one": fileWith("b", 1) }],
])("says: %s", async (message, files) => {
  await expectInputError(openModelWeights(new MemoryStore(files), "m"), message);
});
