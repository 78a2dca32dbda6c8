// What the keys of a row mean: each is honoured, refused, or reported as unused.
import { describe, expect, it } from "vitest";
import type { DataOptions } from "../../../src/data/options.ts";
import { showMasked, showNextTokens, showPair, withBrackets } from "../../../src/data/show-example.ts";
import { byteTokenizer } from "../../../src/data/tokenizer.ts";
import { compileChat } from "../../../src/data/tokenizers/chat.ts";
import { expectInputError } from "../../io/support.ts";
import { jsonl, marked, open, samplesOf } from "./support.ts";

const withTemplate = async (chat_template: string) => ({
  ...byteTokenizer,
  chat: await compileChat("it", { chat_template, eos_token: "\0" }),
});
const loop = (turn: string): string =>
  `{% for m in messages %}{{ m.role[0] }}:${turn}{% endfor %}{% if add_generation_prompt %}a:{% endif %}`;
const FULL = await withTemplate(
  "{% for t in tools or [] %}T={{ t.function.name }};{% endfor %}{% if enable_thinking is false %}quick;{% endif %}" +
    loop(
      "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}" +
        "{% for c in m.tool_calls %}{{ c.function.name }}{% for k, v in c.function.arguments.items() %} {{ k }}={{ v }}{% endfor %}{% endfor %}" +
        "{{ eos_token }}",
    ),
);
const [Q, A] = [
  { role: "user", content: "q" },
  { role: "assistant", content: "r" },
];
const TOOL = { name: "f", parameters: {} };
const CALL = { name: "f", arguments: '{"x": 1}' };
const CALLED = "T=f;u:q$a:[f x=1$]t:2$a:[r$]";
const MASKED = { objective: { kind: "masked", windowLength: 8, tokenTypes: 2 } } as const;
const PAIRED = { objective: { kind: "pair", windowLength: 8, targetLength: 8 } } as const;

const read = (rows: unknown, options: Partial<DataOptions> = {}) =>
  open("f.jsonl", jsonl([rows].flat()), { tokenizer: FULL, ...options });

it.each<[unknown, string, string?]>([
  [{ instruction: "q", context: "c", response: "r" }, "u:q\n\nc$a:[r$]"],
  [{ question: "q", context: ["c", "d"], answer: "r" }, "u:q\n\nc\n\nd$a:[r$]"],
  [{ prompt: "c? q", context: "c?", completion: "r" }, "u:c? q$a:[r$]"],
  [{ Problem: "q", Solution: "r", answer: null }, "u:q$a:[r$]"],
  [{ inputs: "q", targets: "r", label: "sums", weight: 1 }, "u:q$a:[r$]"],
  [{ system_prompt: "s", question: "q", response: "r", reasoning: "t" }, "s:s$u:q$a:[(t)r$]"],
  [{ system: "s", history: [Q, A], messages: [Q, A] }, "s:s$u:q$a:[r$]u:q$a:[r$]"],
  [{ system: "s", messages: [{ role: "system", content: "s" }, Q, A] }, "s:s$u:q$a:[r$]"],
  [
    { system_instruction: { parts: [{ text: "s" }] }, contents: [Q, { role: "model", parts: [{ text: "r" }] }] },
    "s:s$u:q$a:[r$]",
  ],
  [{ messages: [Q, { ...A, thinking: "t" }], chat_template_kwargs: { enable_thinking: false } }, "quick;u:q$a:[(t)r$]"],
  [{ messages: [Q, { ...A, content: [{ type: "thinking", thinking: "t" }, "r"] }] }, "u:q$a:[(t)r$]"],
  [{ messages: [Q, { ...A, train: false }, Q, { ...A, masked: true }, Q, A] }, "u:q$a:r$u:q$a:r$u:q$a:[r$]"],
  [{ messages: [Q, A, Q, A], loss_mask: [0, 1, 0, 0] }, "u:q$a:[r$]u:q$a:r$"],
  [
    {
      messages: [
        { ...Q, weight: 1 },
        { ...A, weight: 0.5 },
      ],
    },
    "u:q$a:[r$]",
    "weight=",
  ],
  [{ messages: [Q, A, Q], response: "z" }, "u:q$a:r$u:q$a:[z$]"],
  [{ prompt: "q", chosen: [Q, A], rejected: [Q, Q] }, "u:q$a:[r$]"],
  [{ chosen: [Q, A, Q, A], rejected: [Q, A, Q, { ...A, content: "z" }] }, "u:q$a:r$u:q$a:[r$]"],
  [{ conversations: [{ from: "human", value: "q" }], chosen: { from: "gpt", value: "r" } }, "u:q$a:[r$]"],
  [{ chosen: "Human: q", rejected: "no" }, "[Human: q$]"],
  [
    { messages: "[{'role': 'user', 'content': \"it's None\", 'name': None}\n {'role': 'assistant', 'content': 'r'}]" },
    "u:it's None$a:[r$]",
  ],
  [
    {
      functions: [TOOL],
      messages: [Q, { role: "assistant", function_call: CALL }, { role: "function", content: "2" }, A],
    },
    CALLED,
  ],
  [
    {
      tools: JSON.stringify([TOOL]),
      conversations: [
        ["human", "q"],
        ["function_call", JSON.stringify(CALL)],
        ["observation", "2"],
        ["gpt", "r"],
      ].map(([from, value]) => ({ from, value })),
    },
    CALLED,
  ],
  [{ messages: [{ role: "system", content: "s", tools: [TOOL] }, Q, A] }, "T=f;s:s$u:q$a:[r$]"],
  [{ input_ids: [97, 98, 99, 100], attention_mask: [0, 1, 1, 0], position_ids: [1, 0, 1, 1] }, "[bc]d"],
  [{ input_ids: [97, 98, 99], labels: [-100, 98, 99], assistant_masks: [true, true, false] }, "a[b]c"],
  [{ messages: [Q, A], reasoning: "off" }, "u:q$a:[r$]"],
  [{ prompt: "q", completion: "r", options: { temperature: 1 } }, "u:q$a:[r$]"],
  [{ messages: [Q, { role: "tool", content: [1, { a: 2 }] }, A] }, 'u:q$t:[1,{"a":2}]$a:[r$]'],
  [{ input_ids: "[ 97  98\n 99]" }, "[abc]"],
  [
    { question: "q", context: "['c' \"d's\"]", answers: "{'text': array(['r'], dtype=object)}" },
    "u:q\n\nc\n\nd's$a:[r$]",
    "completion=answers.text.0",
  ],
  [{ body: "b", text: "t" }, "[b$]", "text=Body"],
  [{ text: "q", label: "r" }, "u:q$a:[r$]", "prompt=text, completion=label"],
  [{ problem: "q", solution: "r", answer: "z" }, "u:q$a:[r$]", "completion=solution"],
  [
    { pair: { en: "q", de: ["r"] }, persona: "s" },
    "s:s$u:q$a:[r$]",
    "prompt=pair.en,completion=pair.de.0,system=persona",
  ],
])("reads %j", async (row, expected, columns) => {
  const { train, warnings } = await read(row, { columns });
  expect(await marked(train)).toEqual([expected]);
  expect(warnings.filter((warning) => !warning.includes("preference"))).toEqual([]);
});

it.each<[unknown, string, Partial<DataOptions>?]>([
  [
    { id: 1, title: "a title", body: "some longer text" },
    "data.columns=text=body or data.columns=prompt=title,completion=body",
  ],
  [
    { id: "a long hash", context: "c", question: "q", answers: { text: ["r"] } },
    "in data.columns=prompt=question,completion=answers.text.0.",
  ],
  [{ "Question, in full": "q" }, "Rename its columns"],
  [{ a: "q", b: "r" }, "does not say which is the answer", { columns: "prompt=a" }],
  [{ turns: [Q, A] }, "data.columns=messages=turns"],
  [{ problem: "q", solution: "r", answer: "z" }, 'both "answer" and "solution"'],
  [{ question: "q", choices: ["x", "y"], answer: 1 }, '"choices" to choose from'],
  [
    { text: "t", weight: 0.5 },
    '"weight" is 0.5, but a row is learnt whole or not at all. To train without it, add "weight="',
  ],
  [{ text: "t", loss_mask: [1] }, 'no "input_ids" for it to mask'],
  [{ prompt: "q", completion: "r", label: 0 }, '"label" is 0, which could mark a bad answer'],
  [
    { prompt: "q", completion: "r", label: false },
    "is empty. f.jsonl: 1 of 1 row (first at line 1) were labelled false",
  ],
  [{ messages: [Q, { ...A, weight: 2 }] }, 'messages[1] has "weight": 2'],
  [{ messages: [{ ...Q, loss: true }, A] }, "only the assistant's messages can be learnt"],
  [
    { messages: [Q, { ...A, content: [{ type: "tool_use", name: "f" }] }] },
    'messages[1].content[0] is {"type":"tool_use"',
  ],
  [{ system: "z", messages: [{ role: "system", content: "s" }, Q, A] }, '"system" differs from the system message'],
  [{ input_ids: [1, 2], completion_mask: [1] }, '"completion_mask" has length 1'],
  [{ input_ids: [1, 2], loss_weights: [1, 0.5] }, "loss_weights[1] is 0.5"],
  [{ input_ids: [1, 2, 3], attention_mask: [1, 0, 1] }, "attention_mask[1] is 0, between tokens"],
  [{ input_ids: [1, 2, 3], position_ids: [0, 1, 0] }, "Save the rows unpacked"],
  [{ text: "t", label: 1 }, "only masked words, and not to classify", MASKED],
  [{ text: "t", label: "good" }, "data.columns=prompt=text,completion=label", PAIRED],
  [{ messages: [Q, { ...A, reasoning: "t" }] }, "only a decoder's chat template can write", PAIRED],
  [{ text: "t" }, 'data.columns names "body", but the row has only "text"', { columns: "text=body" }],
  [{ messages: [Q, A] }, 'data.columns names "persona", but no row', { columns: "system=persona" }],
  [{ body: "t" }, "The part comes first, as in text=body", { columns: "body=text" }],
  [{ body: "t" }, "no row has all of those", { columns: "text=body,prompt=body" }],
])("refuses %j", (row, message, options) => expectInputError(read(row, options), message));

it("refuses data.columns for a file that has none", () =>
  expectInputError(open("f.txt", "text", { columns: "text=body" }), "f.txt has no columns"));

it("reads a table by data.columns, and says once which keys went unused", async () => {
  const table = await open("f.csv", "Reviews\nid;Body;label\n1;ab;x\n2;c;y", {
    columns: "text=body,label=",
    ...MASKED,
  });
  expect(table.fingerprint).toBe((await open("f.csv", "text\nab\nc", MASKED)).fingerprint);
  const row = { id: 1, text: "t", messages: [{ ...Q, mood: "calm" }, A] };
  const { notes } = await read([row, row]);
  expect(notes.filter((note) => note.includes("not used"))).toEqual([expect.stringContaining('"id", "text", "mood".')]);
});

it("gives every row the plain template if any needs one", async () => {
  const rows = ["", "s"].map((system) => ({ system, input: "q", output: "r" }));
  const { train } = await read(rows, { tokenizer: byteTokenizer });
  expect(await marked(train)).toEqual(["User: q\nAssistant:[ r$]", "System: s\nUser: q\nAssistant:[ r$]"]);
});

it("takes the targets that a template marks, less the turns of no weight", async () => {
  const turn =
    "{% if m.role == 'user' %}{{ m.content }}{% else %}>{% generation %}{{ m.content + eos_token }};{% endgeneration %}{% endif %}";
  const { train } = await read(
    { messages: [Q, { ...A, weight: 0 }, Q, A] },
    { tokenizer: await withTemplate(loop(turn)) },
  );
  expect(await marked(train)).toEqual(["u:qa:>r$;u:qa:>[r$;]"]);
});

it("keeps the user's turn out of an answer that ends with no stop token", async () => {
  const tokenizer = await withTemplate(
    loop("{{ m.content }}{{ eos_token if loop.last and m.role != 'user' else ';' }}"),
  );
  expect(await marked((await read({ messages: [Q, A, Q, A] }, { tokenizer })).train)).toEqual(["u:q;a:[r];u:q;a:[r$]"]);
});

describe("warns", () => {
  const plain = "{{ m.content + eos_token }}";
  it.each<[string, unknown, string]>([
    [
      plain,
      { messages: [Q, { ...A, reasoning: "t" }] },
      "had the reasoning of an answer, which the chat template left out",
    ],
    [plain, { messages: [Q, A], documents: [{ text: "d" }] }, "had the documents, which"],
    [
      "{{ m.content.split('</think>')[-1] + eos_token }}",
      { prompt: "q", completion: "<think>t</think>r" },
      "less than half",
    ],
    ["{% generation %}{{ m.content }}{% endgeneration %}{{ eos_token }}", { messages: [A] }, "will not learn to stop"],
    [`{{ m.tool_calls | tojson }}${plain}`, { messages: [Q, { ...A, tool_calls: [CALL] }] }, "quotes a second time"],
    [
      `{{ tools | tojson if loop.first }}${plain}`,
      { system: "{'name': 'f'}", tools: [{ function: TOOL }], messages: [Q, A] },
      "come twice",
    ],
    [plain, { prompt: "[INST] q [/INST]", completion: "r" }, "will get it twice"],
    [plain, { text: "t\0\n" }, 'ended with "\\u0000", which is added too'],
    [plain, { text: JSON.stringify([Q, A]) }, "looks like a list of messages"],
    [plain, { prompt: "q", completion: JSON.stringify([A]) }, "looks like a list of messages"],
    [plain, { messages: [{ role: "user", content: null }, A] }, "had an empty prompt"],
    [plain, [{ text: "t" }, { text: "u", sample_weight: 0 }], 'had a "sample_weight" of 0'],
  ])("under %j of %j", async (turn, row, warning) => {
    const { warnings } = await read(row, { tokenizer: await withTemplate(loop(turn)), seqLength: 128 });
    expect(warnings).toEqual([expect.stringContaining(warning)]);
  });

  it("of a start token that would come twice", async () => {
    const { warnings } = await read({ input: "^q", output: "r" }, { tokenizer: { ...byteTokenizer, prefix: [94] } });
    expect(warnings).toEqual([expect.stringContaining('began with "^"')]);
  });
});

it("shows an example with its targets marked", async () => {
  const [sample] = await samplesOf((await read({ prompt: "é\x1b", completion: "🐝" })).train);
  expect(withBrackets(showNextTokens(sample, FULL))).toBe("u:é\\x1b\\x00a:⟦🐝\\x00⟧");
  expect(withBrackets(showMasked({ ids: [97, 95], labels: [-100, 98] }, FULL))).toBe("input:  a_\ntarget: a⟦b⟧");
  expect(withBrackets(showPair({ ids: [5, 6], labels: [7] }))).toBe("source: 5 6\ntarget: ⟦7⟧");
});
