import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { collate } from "../../../src/data/batch.ts";
import type { Dataset } from "../../../src/data/dataset.ts";
import { byteTokenizer, type Message, type Tokenizer } from "../../../src/data/tokenizer.ts";
import { NONE } from "../../../src/kernels/kernel.ts";
import { jsonl, marked, open, samplesOf } from "./support.ts";

const MESSAGES = ["system", "user", "assistant", "user", "assistant"].map((role, turn) => ({
  role,
  content: `${turn}`,
}));
const withStart = { ...byteTokenizer, prefix: [..."^"].map((mark) => mark.charCodeAt(0)) };

function templated(turn: (message: Message, isLast: boolean) => string): Tokenizer {
  const chat: Tokenizer["chat"] = (messages, awaitsAnswer) =>
    `^${messages.map((message, at) => turn(message, at === messages.length - 1)).join("")}${awaitsAnswer ? "a:" : ""}`;
  return { ...withStart, chat };
}

const chatMl = templated(({ role, content }) => `${role[0]}:${content}\0\n`);

it.each<[string, unknown, Tokenizer, string]>([
  ["a pair", { input: "q", output: "a" }, withStart, "^q[ a$]"],
  ["a completion", { prompt: "q", completion: "a", id: 1 }, withStart, "^q[a$]"],
  ["Alpaca's instruction", { instruction: "do", input: "q", output: "a" }, withStart, "^do\n\nq[ a$]"],
  ["a pair, as a chat", { prompt: "q", completion: "r" }, chatMl, "^u:q$\na:[r$]\n"],
  ["every answer of a chat", { messages: MESSAGES }, chatMl, "^s:0$\nu:1$\na:[2$]\nu:3$\na:[4$]\n"],
  ["an answer that holds a stop token", { prompt: "q", completion: "r\0s" }, chatMl, "^u:q$\na:[r$s$]\n"],
  [
    "only the completion of a chat",
    { prompt: MESSAGES.slice(0, 4), completion: MESSAGES.slice(4) },
    chatMl,
    "^s:0$\nu:1$\na:2$\nu:3$\na:[4$]\n",
  ],
  [
    "answers whose template changes earlier turns",
    { messages: MESSAGES },
    templated(({ role, content }, isLast) => `${role[0]}:${isLast ? "~" : ""}${content}\0\n`),
    "^s:0$\nu:1$\na:[2$]\nu:3$\na:~[4$]\n",
  ],
  [
    "a stop token that the template lacks",
    { messages: MESSAGES },
    templated(({ role, content }) => `${role[0]}:${content};`),
    "^s:0;u:1;a:[2;]u:3;a:[4;$]",
  ],
])("puts the loss on %s", async (_, row, tokenizer, expected) => {
  expect(await marked((await open("f.jsonl", jsonl([row]), { tokenizer })).train)).toEqual([expected]);
});

it("gives a plain template to a tokenizer with none, and holds out a row and its prompt", async () => {
  const rows = [..."abcde"].map((content) => ({ messages: [{ role: "user", content }, MESSAGES[2]] }));
  const data = await open("f.jsonl", jsonl(rows), { split: "99,1" });
  expect(await marked(data.validation)).toEqual(["User: e\nAssistant:[ 2$]"]);
  expect(data).toMatchObject({ prompts: ["e"], promptsAreChat: true, isTokenized: false, train: { size: 4 } });
  expect(data.tokenizer?.chat).toBeDefined();
});

it("warns of rows whose answer is empty or cut off", async () => {
  const rows = [
    ["q", "a"],
    ["q", ""],
    ["a long question", "a"],
  ].map(([input, output]) => ({ input, output }));
  expect((await open("f.jsonl", jsonl(rows), { seqLength: 8 })).warnings).toEqual([
    expect.stringContaining("2 of 3 rows (first at line 2) had no target"),
    expect.stringContaining("1 of 3 rows (first at line 3) had to be truncated"),
  ]);
});

describe("packing", () => {
  /** Every target, with all that the model sees when it predicts it. */
  async function lessons(dataset: Dataset, seqLength: number): Promise<string[]> {
    return (await samplesOf(dataset)).flatMap((sample) => {
      const { tokens, targets, positions, segments } = collate([sample], 1, seqLength).fields;
      return [...targets.entries()].flatMap(([at, target]) => {
        const seen = tokens.filter((_, other) => other <= at && segments[other] === segments[at]);
        return target === NONE ? [] : [`${seen} at ${positions[at]}: ${target}`];
      });
    });
  }

  it("teaches exactly what the rows teach one by one", async () => {
    const word = fc.stringMatching(/^[a-z]{1,6}$/);
    const rows = fc.array(fc.record({ prompt: word, completion: word }), { minLength: 1 });
    await fc.assert(
      fc.asyncProperty(rows, fc.integer({ min: 6, max: 30 }), async (some, seqLength) => {
        const taught = async (packing: boolean): Promise<string[]> =>
          (await lessons((await open("f.jsonl", jsonl(some), { seqLength, packing })).train, seqLength)).sort();
        expect(await taught(true)).toEqual(await taught(false));
      }),
      { seed: 1, numRuns: 50 },
    );
  });

  it("packs the longest first, and reports the efficiency", async () => {
    const rows = ["a", "bbbb", "cc", "ddd"].map((completion) => ({ prompt: "?", completion }));
    const { train, notes } = await open("f.jsonl", jsonl(rows), { seqLength: 10, packing: true });
    expect(await marked(train)).toEqual(["?[bbbb$]?[ddd$]", "?[cc$]?[a$]"]);
    expect(notes).toEqual(["f.jsonl: 4 rows, 18 tokens, 14 of them targets.", expect.stringContaining("85.0%")]);
  });

  it("stops at the edges of text documents inside a window", async () => {
    const { train } = await open("f.csv", "text\nab\ncde\nf", { seqLength: 4, packing: true });
    const { fields, targetCount } = collate(await samplesOf(train), 2, 4);
    expect([...fields.segments]).toEqual([0, 0, 0, 1, 0, 0, 0, 1]);
    expect([...fields.positions]).toEqual([0, 1, 2, 0, 0, 1, 2, 0]);
    expect([[...fields.targets], targetCount]).toEqual([[98, 0, NONE, 100, 101, 0, NONE, 0], 6]);
  });
});
