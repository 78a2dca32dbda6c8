import { afterAll, expect, test } from "vitest";
import { parseOverrides, readRecipe } from "../../src/cli/recipes.ts";
import { FolderStore, InputError } from "../../src/index.ts";

const folder = await Deno.makeTempDir();
afterAll(() => Deno.remove(folder, { recursive: true }));

async function read(name, content) {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  await new FolderStore(folder).write(name, bytes);
  return readRecipe(`${folder}/${name}`);
}

test.each([
  ["large.yaml", "- text: a\n".repeat(30_000)],
  ["rows.jsonl", '{"text": "a", "model": "b"}\n{"text": "c"}\n'],
  ["row.jsonl", '{"text": "a"}\n'],
  ["rows.json", '[{"text": "a"}]'],
  ["wrapped.json", '{"data": [{"text": "a"}]}'],
  ["columns.json", '{"text": {"0": "a"}}'],
  ["rows.csv", "text,label\na,1\n"],
  ["play.txt", "First Citizen:\n  Before we proceed.\n"],
  ["rows.parquet", "PAR1\0\0"],
  ["rows.gz", Uint8Array.of(0x1f, 0x8b, 8, 0)],
])("%s given as the recipe gets a hint about data.path", async (name, content) => {
  const error = await read(name, content).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toContain(`data.path=${folder}/${name}`);
});

test("so does a folder, and a file among the overrides", async () => {
  await expect(readRecipe(folder)).rejects.toThrow("data.path=");
  expect(() => parseOverrides(["rows.jsonl"])).toThrow("data.path=rows.jsonl");
});

test.each([
  ["recipe.txt", "# Mine\nmodel:\n  layers: 2\n"],
  ["recipe", '{"model": {"layers": 2}}'],
  ["recipe.conf", "model: { layers: 2 }"],
])("a recipe may be called %s", async (name, content) => {
  expect((await read(name, content)).recipe).toEqual({ model: { layers: 2 } });
});
