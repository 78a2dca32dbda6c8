import { expect, test } from "vitest";
import { withPart } from "../../demo/data/parts.ts";
import { commandAdvice, readChoice } from "../../demo/train/own-files.ts";
import { promptsFor } from "../../demo/train/prompts.ts";

test.each([
  ["", "prompt", "q", "prompt=q"],
  ["label=,prompt=q", "completion", "a", "label=,prompt=q,completion=a"],
  ["prompt=q,completion=a", "completion", "q", "completion=q"],
  ["system=s,prompt=q,completion=a", "messages", "m", "system=s,messages=m"],
  ["label=,prompt=q", "prompt", "", "label="],
])("%j with %s=%s is %j", (before, part, column, after) => {
  expect(withPart(before, part, column)).toBe(after);
});

test.each([
  [["a.txt"], "Run the command in the folder that holds a.txt."],
  [["a.idx", "a.bin"], "Run the command in the folder that holds a.bin and a.idx."],
  [
    ["b.csv", "a.csv"],
    "The command needs a.csv and b.csv in a folder named my-data. Run it in the folder that holds my-data.",
  ],
  [
    ["d/1", "d/2", "d/3", "d/4"],
    "The command needs 1 and the 3 others in a folder named d. Run it in the folder that holds d.",
  ],
])("the page says where the command needs %j", async (paths, advice) => {
  expect(commandAdvice(await readChoice(paths.map((path) => ({ path, file: new File(["x"], path) }))))).toBe(advice);
});

test("each model keeps its own prompt", () => {
  const [still, clips] = [{ recipe: "mini-dit", prompt: "red circle" }, { recipe: "mini-dit-video" }];
  expect(promptsFor("diffuse", still, { guidance: "4" })).toEqual({});
  expect(promptsFor("diffuse", still, clips)).toEqual({ prompt: "" });
  expect(promptsFor("diffuse", clips, { recipe: "mini-dit" })).toEqual({ prompt: "red circle" });
});
