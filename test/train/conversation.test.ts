import { expect, onTestFinished, test, vi } from "vitest";
import { TrainedModel, Trainer } from "../../src/index.ts";
import { Cluster } from "../../src/train/cluster/cluster.ts";
import { makeChatModels } from "../support/chat-model.ts";
import { fixtures } from "../support/probe.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { TINY } from "../support/runs.ts";

reuseWorkers();

const { store, add } = await makeChatModels();
const GREEDY = { temperature: 0, tokens: 8 };
const QUESTIONS = ["Who are you?", "And then?", "Why?"];

async function trainerOf(from, overrides = {}) {
  const trainer = await Trainer.open({ ...TINY, model: { from } }, { store, overrides });
  onTestFinished(() => trainer.close());
  return trainer;
}

/** Takes each turn, and only then asks `generate` for the same answers, since that overwrites the KV cache. */
async function expectAnswersFromScratch(model, questions, options = GREEDY) {
  const chat = await model.chat({ system: "Be brief." });
  const [replies, messages] = [[], [{ role: "system", content: "Be brief." }]];
  for (const question of questions) replies.push(await chat.say(question, options));
  await chat.close();
  for (const [turn, content] of questions.entries()) {
    messages.push({ role: "user", content });
    expect(replies[turn].promptTokens).toBe(model.tokenize(messages).length);
    messages.push({ role: "assistant", content: await model.generate(messages, options) });
    expect(replies[turn].text).toBe(messages.at(-1).content);
  }
  expect(chat.messages).toEqual(messages);
  return replies;
}

/** What the ranks are really asked: the names of the calls, and the tokens that each burst feeds. */
function watchRanks() {
  const [calls, fed] = [[], []];
  const { all } = Cluster.prototype;
  const spy = vi.spyOn(Cluster.prototype, "all").mockImplementation(function (request) {
    const get = (rank, name) => {
      calls.push(name);
      if (name !== "drawTokens") return rank[name];
      return (tokens, start, ...rest) => {
        fed.push({ start, length: tokens.length });
        return rank.drawTokens(tokens, start, ...rest);
      };
    };
    return all.call(this, (rank, index) => request(new Proxy(rank, { get }), index));
  });
  onTestFinished(() => spy.mockRestore());
  return { calls, fed };
}

test("a saved model loads once, and a turn feeds only its new tokens", async () => {
  const model = await TrainedModel.open(store, await add());
  const chat = await model.chat({ system: "Be brief." });
  const { calls, fed } = watchRanks();
  const pieces = [];
  // The second call does not wait for the first.
  const [first, second] = await Promise.all([
    chat.say("Who are you?", GREEDY),
    chat.say("And then?", { ...GREEDY, onText: (piece) => pieces.push(piece) }),
  ]);
  await chat.close();
  expect(new Set(calls)).toEqual(new Set(["cachedTokens", "drawTokens"]));
  expect(first).toMatchObject({ finishReason: "length", cachedTokens: 0, droppedTokens: 0 });
  // The last token of an answer is drawn, but never fed.
  const kept = first.promptTokens + GREEDY.tokens - 1;
  expect(second).toMatchObject({ cachedTokens: kept, text: pieces.join("") });
  expect(fed.filter(({ length }) => length > 1)).toEqual([
    { start: 0, length: first.promptTokens },
    { start: kept, length: second.promptTokens - kept },
  ]);
  expect(await model.generate(chat.messages.slice(0, -1), GREEDY)).toBe(second.text);
  await expect(chat.say("More?")).rejects.toThrow("has been closed");
});

test("a template that rewrites earlier turns keeps only what comes before the change", async () => {
  // As Qwen3's drops the reasoning of earlier answers, this one drops their start.
  const template =
    "{% for m in messages %}{{ m.role }}: {{ m.content[3:] if m.role == 'assistant' else m.content }}\n{% endfor %}" +
    "{% if add_generation_prompt %}assistant: {% endif %}";
  const [first, second, third] = await expectAnswersFromScratch(await trainerOf(await add({ template })), QUESTIONS);
  expect([second.cachedTokens, third.cachedTokens]).toEqual([first.promptTokens, second.promptTokens]);
});

test("a sampled answer that tokenizes to other ids is prefilled again, and a cache that grows starts afresh", async () => {
  const trainer = await trainerOf(await add({ isAscii: false }));
  const options = { tokens: 8, temperature: 0.7, topP: 0.9, seed: 3 };
  const questions = ["Who?", "Why?", "Call me Ishmael. ".repeat(10), "And?"];
  const [first, second, third, fourth] = await expectAnswersFromScratch(trainer, questions, options);
  expect(first.text.slice(0, -1)).toContain("\ufffd");
  expect(second.cachedTokens).toBeGreaterThanOrEqual(first.promptTokens);
  expect(second.cachedTokens).toBeLessThan(first.promptTokens + options.tokens - 1);
  expect([third.promptTokens > 256, third.cachedTokens]).toEqual([true, 0]);
  expect(fourth.cachedTokens).toBeGreaterThanOrEqual(third.promptTokens);
});

test("a full context drops the oldest turns whole, and keeps the system prompt", async () => {
  const trainer = await trainerOf(await add({ context: 112 }));
  const chat = await trainer.chat({ system: "Be brief." });
  const replies = [];
  for (const question of QUESTIONS) replies.push(await chat.say(question, GREEDY));
  const [system, ...turns] = chat.messages.slice(0, -1);
  const [whole, inView] = [turns, turns.slice(2)].map((kept) => [system, ...kept]);
  const [promptTokens, kept] = [whole, inView].map((messages) => trainer.tokenize(messages).length);
  expect(replies[1].droppedTokens).toBe(0);
  const text = await trainer.generate(inView, GREEDY);
  expect(replies[2]).toMatchObject({ text, promptTokens, droppedTokens: promptTokens - kept });
});

test("a first message that overflows the context drops what generate drops", async () => {
  const [reply] = await expectAnswersFromScratch(await trainerOf(await add({ context: 48 })), QUESTIONS.slice(0, 1));
  expect(reply.droppedTokens).toBeGreaterThan(0);
});

test("in bf16 the last answer is prefilled again, since decoding rounds otherwise", async () => {
  const trainer = await trainerOf(await add(), { "trainer.precision": "bf16" });
  const [first, second, third] = await expectAnswersFromScratch(trainer, QUESTIONS, { temperature: 0, tokens: 24 });
  expect([second.cachedTokens, third.cachedTokens]).toEqual([first.promptTokens - 1, second.promptTokens - 1]);
});

test("in bf16 with sums that split by the size of a chunk, only chunks that are cut in the same way are reused", async () => {
  // The down projection has long sums and few outputs, so a small chunk takes split-K.
  const model = { ...TINY.model, type: "llama", ffn: 512, initStd: 0.3, context: 256 };
  const overrides = { "data.tokenizer": await add(), "trainer.precision": "bf16" };
  const trainer = await Trainer.open({ ...TINY, model }, { store, overrides });
  onTestFinished(() => trainer.close());
  const replies = await expectAnswersFromScratch(trainer, ["Who are you, and where from?", "", "And then?"], {
    temperature: 0,
    tokens: 1,
  });
  // The prompts are cut into the chunks [64, 16], [64, 32] and [128].
  expect(replies.map(({ cachedTokens }) => cachedTokens)).toEqual([0, 64, 0]);
});

test.each([
  ["its own rank", { "lora.rank": 4, "optim.lr": 0.1 }],
  ["a copy", { "optim.ema": 0.5 }],
])("a trainer that answers on %s forgets the cache after a step or another text", async (_, overrides) => {
  const trainer = await trainerOf(await add(), overrides);
  const chat = await trainer.chat();
  await chat.say("Who?", GREEDY);
  for (const interlude of [() => trainer.run({ steps: 1 }), () => trainer.generate("Something else", GREEDY)]) {
    expect((await chat.say("So?", GREEDY)).cachedTokens).toBeGreaterThan(0);
    await interlude();
    const { text, cachedTokens } = await chat.say("Why?", GREEDY);
    expect([text, cachedTokens]).toEqual([await trainer.generate(chat.messages.slice(0, -1), GREEDY), 0]);
    await chat.say("Oh?", { ...GREEDY, tokens: 1 });
  }
  if (!trainer.recipe.lora.rank) return;

  // Two conversations take turns, and one of them is with the base.
  const [before, after] = [await trainer.chat({ base: true }), await trainer.chat()];
  for (const question of ["Who?", "Why?"]) for (const side of [before, after]) await side.say(question, GREEDY);
  expect(before.messages).not.toEqual(after.messages);
  expect(await trainer.generate(before.messages.slice(0, -1), { ...GREEDY, base: true })).toBe(
    before.messages[3].content,
  );
  expect(await trainer.generate(after.messages.slice(0, -1), GREEDY)).toBe(after.messages[3].content);
});

test("an aborted answer stays as far as it got, and a turn that fails leaves nothing", async () => {
  const trainer = await trainerOf(await add());
  const chat = await trainer.chat({ messages: [{ role: "system", content: "Be brief." }] });
  const stopper = new AbortController();
  const cut = await chat.say("Who?", { ...GREEDY, signal: stopper.signal, onText: () => stopper.abort() });
  expect([cut.finishReason, cut.text.length]).toEqual(["abort", 1]);
  expect((await chat.say("Unheard", { signal: stopper.signal })).text).toBe("");
  const onText = () => expect.unreachable("the listener's fault");
  await expect(chat.say("Lost", { ...GREEDY, onText })).rejects.toThrow("the listener's fault");
  await expect(chat.say("Hi", { raw: true })).rejects.toThrow("no option raw");
  await expect(chat.say(7)).rejects.toThrow("Give a string");
  const { text } = await chat.say("Why?", GREEDY);
  expect(chat.messages.map(({ content }) => content)).toEqual(["Be brief.", "Who?", cut.text, "Why?", text]);
  expect(await trainer.generate(chat.messages.slice(0, -1), GREEDY)).toBe(text);
});

test("a model that learnt chats with no template ends its turn, and reads its answers as it was taught them", async () => {
  const turns = [
    { role: "user", content: "Hi" },
    { role: "assistant", content: "Arr" },
  ];
  await store.write("chats.jsonl", new TextEncoder().encode(`${JSON.stringify({ messages: turns })}\n`.repeat(4)));
  const data = { path: "chats.jsonl", seqLength: 32, globalBatch: 1, split: "100" };
  const overrides = { "model.type": "llama", "model.layers": 1, "trainer.steps": 30 };
  const trainer = await Trainer.open({ ...TINY, data }, { store, overrides });
  onTestFinished(() => trainer.close());
  await trainer.run();
  const chat = await trainer.chat();
  expect(await chat.say("Hi", GREEDY)).toMatchObject({ text: " Arr", finishReason: "stop" });
  expect(chat.messages).toEqual(turns);
});

test("what cannot be honoured is refused before the weights load", async () => {
  const { calls } = watchRanks();
  const chatOf = async (template, options) => (await TrainedModel.open(store, await add({ template }))).chat(options);
  const system = "Be brief.";
  const silent = "{% for m in messages %}{% if m.role != 'system' %}{{ m.content }}{% endif %}{% endfor %}";
  const loud = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}{{ messages[0].content }}";
  for (const template of [silent, loud]) await expect(chatOf(template, { system })).rejects.toThrow("no system prompt");
  await expect(chatOf("", { system, messages: [{ role: "system", content: "" }] })).rejects.toThrow("Drop system");
  await expect(chatOf("", { system: 7 })).rejects.toThrow("must be a string");
  await expect(chatOf("", { messages: ["Hi"] })).rejects.toThrow("no message of text");
  await expect(chatOf("", { sytem: "" })).rejects.toThrow('Did you mean "system"');
  await expect(chatOf("", { base: true })).rejects.toThrow("no LoRA adapter");
  const plain = await TrainedModel.open(fixtures, "run-format-1");
  await expect(plain.chat()).rejects.toThrow(/no chat template.*Use generate.*instruct model.*fine-tune/);
  expect(calls).toEqual([]);
});
