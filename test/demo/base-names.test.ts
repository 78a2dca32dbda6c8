import { expect, test } from "vitest";
import { findBase, folderNameOf, hubNameOf } from "../../demo/finetune/base-names.ts";

test.each([
  [" org/name/ ", "hf://org/name"],
  ["org/name@main", "hf://org/name"],
  ["https://huggingface.co/org/name/tree/main", "hf://org/name"],
  ["www.huggingface.co/org/name/tree/main/?library=transformers#files", "hf://org/name"],
  ["https://hf.co/gpt2/tree/main", "hf://gpt2"],
  ["https://huggingface.co/org/name/blob/main/config.json", "hf://org/name"],
  ["https://huggingface.co/org/name/tree/refs%2Fpr%2F3", "hf://org/name@refs%2Fpr%2F3"],
  ["https://huggingface.co/org/name/tree/main/small", "hf://org/name@main/small"],
  ["https://mirror.example/org/name/tree/v2", "hf://org/name@v2"],
])("%s is the model %s", (typed, name) => {
  expect(hubNameOf(typed, "https://mirror.example")).toBe(name);
});

test("a folder keeps its name, unless that would lead somewhere else", () => {
  const names = ["Mon modèle", "Модель", "..", "a\\b", "cache", ""];
  expect(names.map(folderNameOf)).toEqual(["Mon modèle", "Модель", "_.", "a_b", "_", "model"]);
});

test("a setting finds a model by its contents, and one of the first version by its name", () => {
  const folder = { path: "models/2-b/Mon modèle", key: "models/0123abcd/Mon modèle" };
  const hub = { path: "hf://org/name@c0ffee", key: "hf://org/name@c0ffee", asked: "hf://org/name" };
  const find = (setting: string) => findBase([folder, hub], setting);
  expect(["models/0123abcd/renamed", "models/1-a/Mon_mod_le"].map(find)).toEqual([folder, folder]);
  expect(["hf://org/name", "hf://org/name@c0ffee"].map(find)).toEqual([hub, hub]);
  expect(["models/ffff0000/Mon modèle", "hf://org/name@v2"].map(find)).toEqual([undefined, undefined]);
});
