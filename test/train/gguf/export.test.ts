// Reads our files with Hugging Face's GGUF reader. test/oracle/llama-cpp/ runs them in llama.cpp itself.
import { GGMLQuantizationType, GGUFValueType, gguf } from "@huggingface/gguf";
import { describe, expect, test } from "vitest";
import { byteTokenizer } from "../../../src/data/tokenizer.ts";
import { withPlainChat } from "../../../src/data/tokenizers/open.ts";
import { withStops } from "../../../src/data/tokenizers/stops.ts";
import { MemoryStore, TrainedModel } from "../../../src/index.ts";
import { openSafetensors } from "../../../src/io/tensors/safetensors.ts";
import { readHeader } from "../../../src/io/tensors/safetensors-header.ts";
import { readJson } from "../../../src/io/text/text.ts";
import { exportSource } from "../../../src/train/checkpoint/export.ts";
import { openSource } from "../../../src/train/checkpoint/source.ts";
import { range } from "../../../src/util/math.ts";
import { fixtures } from "../../support/probe.ts";
import { randomModel, TOKENIZERS, tokenizerLike } from "./models.ts";

async function exported(source, dtype?: string) {
  const store = new MemoryStore();
  const warnings = await exportSource(store, source, "out", { format: "gguf", dtype }, {});
  expect(await store.list("out")).toEqual(["model.gguf"]);
  const bytes = await store.read("out/model.gguf");
  const fetch = async () => new Response(bytes);
  const file = await gguf("https://example.invalid/model.gguf", { fetch, typedMetadata: true });
  const infos = Object.fromEntries(file.tensorInfos.map((info) => [info.name, info]));
  const dataOf = (name: string) => bytes.slice(Number(file.tensorDataOffset + infos[name].offset)).buffer;
  const shapeOf = (name: string) => infos[name].shape.map(Number);
  const countOf = (name: string) => shapeOf(name).reduce((a, b) => a * b);
  const typeOf = (name: string) => GGMLQuantizationType[infos[name].dtype];
  const f32 = (name: string) => new Float32Array(dataOf(name), 0, countOf(name));
  return { ...file, warnings, names: Object.keys(infos), dataOf, shapeOf, typeOf, f32 };
}

const LAYER = "model.layers.1";

describe("the weights", () => {
  test("a Llama has llama.cpp's keys, in their types, and its names and shapes", async () => {
    const source = randomModel({ ropeTheta: 500 });
    const { metadata, typedMetadata, names, shapeOf, f32, tensorInfos, warnings } = await exported(source);
    expect(metadata).toMatchObject({
      version: 3,
      "general.architecture": "llama",
      "general.file_type": 0,
      "llama.context_length": 256,
      "llama.embedding_length": 64,
      "llama.block_count": 2,
      "llama.feed_forward_length": 96,
      "llama.attention.head_count": 4,
      "llama.attention.head_count_kv": 2,
      "llama.attention.layer_norm_rms_epsilon": Math.fround(1e-5),
    });
    expect(typedMetadata["llama.rope.freq_base"]).toEqual({ value: 500, type: GGUFValueType.FLOAT32 });
    expect(typedMetadata["llama.block_count"].type).toBe(GGUFValueType.UINT32);
    expect(typedMetadata["tokenizer.ggml.token_type"].subType).toBe(GGUFValueType.INT32);
    const sameValues = {
      token_embd: "model.embed_tokens",
      output_norm: "model.norm",
      output: "lm_head",
      "blk.1.attn_norm": `${LAYER}.input_layernorm`,
      "blk.1.attn_v": `${LAYER}.self_attn.v_proj`,
      "blk.1.attn_output": `${LAYER}.self_attn.o_proj`,
      "blk.1.ffn_norm": `${LAYER}.post_attention_layernorm`,
      "blk.1.ffn_gate": `${LAYER}.mlp.gate_proj`,
      "blk.1.ffn_up": `${LAYER}.mlp.up_proj`,
      "blk.1.ffn_down": `${LAYER}.mlp.down_proj`,
    };
    for (const [theirs, ours] of Object.entries(sameValues)) {
      expect(String(f32(`${theirs}.weight`)), theirs).toBe(String(await source.weights.read(`${ours}.weight`)));
    }
    expect(names).toHaveLength(3 + 2 * 9);
    expect(shapeOf("blk.0.ffn_down.weight")).toEqual([96, 64]);
    expect(tensorInfos.filter(({ offset }) => offset % 32n !== 0n)).toEqual([]);
    expect(warnings).toEqual([]);
  });

  test("a Llama's query and key rows, and their biases, are interleaved within each head", async () => {
    const source = randomModel({ hidden: 10, heads: 2, kvHeads: 2, headDim: 4, qkvBias: true });
    const { f32, metadata } = await exported(source);
    expect(metadata["general.architecture"]).toBe("llama");
    for (const part of ["q", "k"]) {
      for (const [kind, width] of Object.entries({ weight: 10, bias: 1 })) {
        const ours = await source.weights.read(`${LAYER}.self_attn.${part}_proj.${kind}`);
        const rows = [0, 2, 1, 3, 4, 6, 5, 7].flatMap((row) => [...ours.subarray(row * width, (row + 1) * width)]);
        expect([...f32(`blk.1.attn_${part}.${kind}`)]).toEqual(rows);
      }
    }
  });

  test.each([
    ["qwen2", { qkvBias: true }, "attn_k.bias", "k_proj.bias"],
    ["qwen3", { qkNorm: true, headDim: 32 }, "attn_k_norm.weight", "k_norm.weight"],
    ["qwen3", { type: "qwen3" }, "attn_q_norm.weight", "q_norm.weight"],
  ])("%s keeps its rows in order, and a tied head is left out", async (architecture, fields, theirs, ours) => {
    const source = randomModel({ ...fields, tieEmbeddings: true });
    const { metadata, f32, names } = await exported(source);
    expect(metadata["general.architecture"]).toBe(architecture);
    expect(metadata[`${architecture}.attention.key_length`]).toBe(source.recipe.model.headDim);
    expect(f32(`blk.1.${theirs}`)).toEqual(await source.weights.read(`${LAYER}.self_attn.${ours}`));
    expect(f32("blk.1.attn_k.weight")).toEqual(await source.weights.read(`${LAYER}.self_attn.k_proj.weight`));
    expect(names).not.toContain("output.weight");
  });

  test("Mixtral's experts are stacked in order", async () => {
    const source = randomModel({ type: "mixtral", experts: 11, ffn: 8 });
    const { metadata, f32, shapeOf } = await exported(source);
    expect(metadata).toMatchObject({ "llama.expert_count": 11, "llama.expert_used_count": 2 });
    expect(shapeOf("blk.1.ffn_down_exps.weight")).toEqual([8, 64, 11]);
    for (const [theirs, ours] of Object.entries({ gate: "w1", up: "w3", down: "w2" })) {
      const read = (expert: number) =>
        source.weights.read(`${LAYER}.block_sparse_moe.experts.${expert}.${ours}.weight`);
      expect(String(f32(`blk.1.ffn_${theirs}_exps.weight`))).toBe(String(await Array.fromAsync(range(11), read)));
    }
  });

  test("an adapter is merged", async () => {
    const source = randomModel({}, byteTokenizer, { rank: 1, alpha: 3 });
    const read = (end: string) => source.weights.read(`${LAYER}.self_attn.v_proj.${end}`);
    const [weight, a, b] = await Array.fromAsync(["weight", "lora_A.weight", "lora_B.weight"], read);
    const merged = (await exported(source)).f32("blk.1.attn_v.weight");
    const errors = weight.map((value, at) => Math.abs(value + 3 * b[at >> 6] * a[at % 64] - merged[at]));
    expect(Math.max(...errors)).toBeLessThan(1e-6);
  });

  test("RoPE's scaling is kept, and a window shortens the context", async () => {
    const linear = await exported(randomModel({ ropeScaling: "linear", ropeFactor: 4, slidingWindow: 100 }));
    expect(linear.metadata).toMatchObject({
      "llama.rope.scaling.type": "linear",
      "llama.rope.scaling.factor": 4,
      "llama.context_length": 100,
    });
    expect(linear.warnings).toEqual([expect.stringMatching(/no sliding window.*100 tokens/)]);
    const llama3 = await exported(randomModel({ ropeScaling: "llama3", ropeFactor: 8, ropeOriginalContext: 128 }));
    const divisors = [...llama3.f32("rope_freqs.weight")];
    expect([divisors.length, divisors[0], divisors[7]]).toEqual([8, 1, 8]);
  });
});

describe("dtype", () => {
  test("q8_0 is within half a step, and leaves vectors, routers and ragged rows out", async () => {
    const source = randomModel({ type: "mixtral", ffn: 40 });
    const { dataOf, typeOf, warnings, metadata } = await exported(source, "q8_0");
    const types = { attn_v: "Q8_0", ffn_up_exps: "Q8_0", ffn_down_exps: "F16", ffn_gate_inp: "F32", ffn_norm: "F32" };
    for (const [name, type] of Object.entries(types)) expect(typeOf(`blk.1.${name}.weight`), name).toBe(type);
    expect(warnings).toEqual([expect.stringMatching(/^2 tensor.*ffn_down_exps.*f16/)]);
    expect(metadata).toMatchObject({ "general.file_type": 7, "general.quantization_version": 2 });
    const view = new DataView(dataOf("output.weight"));
    const steps = (await source.weights.read("lm_head.weight")).map((value, at) => {
      const block = 34 * (at >> 5);
      return Math.abs(value / view.getFloat16(block, true) - view.getInt8(block + 2 + (at % 32)));
    });
    // The scale is rounded to 11 bits after the levels are chosen.
    expect(Math.max(...steps)).toBeLessThan(0.5 + 127 * 2 ** -11);
  });

  test.each([
    ["bf16", "bfloat16", 2 ** -8],
    ["f16", "float16", 2 ** -11],
  ])("%s gives the same bytes in both formats, and config.json names it", async (dtype, torchName, precision) => {
    const [store, source] = [new MemoryStore(), randomModel({})];
    await exportSource(store, source, "hf", { dtype }, {});
    expect(await readJson(store, "hf/config.json")).toMatchObject({ dtype: torchName, torch_dtype: torchName });
    const path = "hf/model.safetensors";
    const head = (await readHeader(store, path)).find(({ name }) => name === "lm_head.weight");
    const file = await exported(source, dtype);
    expect([head.dtype, file.typeOf("output.weight")]).toEqual([dtype.toUpperCase(), dtype.toUpperCase()]);
    const inGguf = new Uint8Array(file.dataOf("output.weight"), 0, head.range.length);
    expect(String(inGguf)).toBe(String(await store.read(path, head.range)));
    const rounded = await (await openSafetensors(store, path)).read(head.name);
    const errors = (await source.weights.read(head.name)).map(
      (x, at) => Math.abs(x - rounded[at]) / (Math.abs(x) + 1e-4),
    );
    expect(Math.max(...errors)).toBeLessThanOrEqual(precision);
    expect((await TrainedModel.open(store, "hf")).warnings).toEqual([]);
  });

  test("a router's bias is not rounded", async () => {
    const store = new MemoryStore();
    await exportSource(store, await openSource(fixtures, "deepseek-v3"), "hf", { dtype: "bf16" }, {});
    const whole = (await readHeader(store, "hf/model.safetensors")).filter(({ dtype }) => dtype === "F32");
    expect(new Set(whole.map(({ name }) => name.split(".").at(-1)))).toEqual(new Set(["e_score_correction_bias"]));
  });

  test.each([
    [{ dtype: "q8_0" }, /Only the format gguf/],
    [{ format: "peft", dtype: "f16" }, /dtype has no bearing on the format peft/],
    [{ format: "gguf", dtype: "q4_0" }, /dtype is "q4_0"/],
    [{ format: "gguf", dtype: "f16" }, /token_embd.weight has the value 70000, which f16 cannot hold/],
  ])("%j is refused, and nothing is written", async (options, message) => {
    const [store, source] = [new MemoryStore(), randomModel({})];
    const { read } = source.weights;
    source.weights.read = async (name) => (await read(name)).fill(70_000);
    await expect(exportSource(store, source, "out", options, {})).rejects.toThrow(message);
    expect(await store.list("out")).toEqual([]);
  });
});

describe("the tokenizer", () => {
  const keysOf = async (tokenizer, fields = {}) => {
    const { metadata, warnings } = await exported(randomModel({ layers: 1, ...fields }, tokenizer));
    const entries = Object.entries(metadata).map(([key, value]) => [key.replace(/^tokenizer\.(ggml\.)?/, ""), value]);
    return { ...Object.fromEntries(entries), warnings };
  };

  test.each([
    ["bytes", { model: "gpt2", merges: [], eos_token_id: 0, add_bos_token: false, warnings: [] }],
    ["GPT-2", { model: "gpt2", pre: "gpt-2", bos_token_id: 440, eos_token_id: 440, add_bos_token: false }],
    ["SmolLM", { model: "gpt2", pre: "smollm", warnings: [] }],
    ["Qwen", { model: "gpt2", pre: "qwen2", warnings: [expect.stringContaining("NFC")] }],
    ["Llama 3", { model: "gpt2", pre: "llama-bpe", bos_token_id: 440, add_bos_token: true }],
    ["Llama 2", { model: "llama", add_space_prefix: true, bos_token_id: 1, eos_token_id: 2, warnings: [] }],
    ["Mistral", { model: "llama", add_space_prefix: true, warnings: [expect.stringContaining("adds a space")] }],
  ])("%s is recognised", async (name, keys) => {
    expect(await keysOf(await TOKENIZERS[name]())).toMatchObject(keys);
  });

  test("every row has a name and a type", async () => {
    const { tokens, token_type: types } = await keysOf(byteTokenizer, { vocab: 258 });
    const rows = [0, 32, 65, 255, 257].map((id) => `${tokens[id]} ${types[id]}`);
    expect(rows).toEqual(["<0x00> 3", "Ġ 1", "A 1", "ÿ 1", "[PAD257] 5"]);
  });

  test("SentencePiece's scores fall in the order of the merges", async () => {
    const { tokens, token_type: types, scores } = await keysOf(await TOKENIZERS["Llama 2"]());
    expect([types[0], types[1], types[tokens.indexOf("<0x0A>")]]).toEqual([2, 3, 6]);
    const ofMerged = scores.filter((_, id) => types[id] === 1 && [...tokens[id]].length > 1);
    expect(new Set(ofMerged).size).toBe(59);
    expect(ofMerged).toEqual(ofMerged.toSorted((a, b) => b - a));
  });

  test("a chat keeps its template and the end of its turn, and gets a BOS only if the template writes one", async () => {
    const template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    const keys = await keysOf(await TOKENIZERS["Llama 3"]({ chat_template: template }));
    expect(keys).toMatchObject({ chat_template: template, eos_token_id: 441, eot_token_id: 442, add_bos_token: false });
    expect(await keysOf(await withPlainChat(await TOKENIZERS.Mistral()))).toMatchObject({
      add_bos_token: true,
      add_space_prefix: false,
    });
    const padded = await keysOf(await TOKENIZERS["Llama 3"]({ chat_template: "{{ pad_token }}", pad_token: "<s>" }));
    expect(padded.chat_template).toBe('{% set pad_token = "<s>" %}{{ pad_token }}');
  });

  test.each([
    ["unigram", () => {}, /not BPE/],
    ["llama2", (it) => it.model.merges.pop(), /no merge of/],
    ["mistral", (it) => Object.assign(it.pre_tokenizer, { split: true }), /Metaspace\(▁,first,split\)/],
    ["gpt2", (it) => Object.assign(it.pre_tokenizer, { add_prefix_space: true }), /pre-tokenizer.*add_prefix_space/],
    ["gpt2", (it) => Object.assign(it, { normalizer: { type: "Lowercase" } }), /skip its normalizer, Lowercase/],
    ["gpt2", (it) => Object.assign(it.added_tokens[0], { rstrip: true }), /absorbs spaces/],
    ["llama3", (it) => Object.assign(it.model, { ignore_merges: false }), /ignore_merges=false/],
  ])("one like %s that llama.cpp would cut differently is refused (%#)", async (name, edit, message) => {
    await expect(keysOf(await tokenizerLike(name, edit))).rejects.toThrow(message);
  });

  test("a SentencePiece token that is looked for in normalised text gets a warning", async () => {
    const tokenizer = await tokenizerLike("llama2", (it) => Object.assign(it.added_tokens[2], { normalized: true }));
    expect((await keysOf(tokenizer)).warnings).toEqual([expect.stringContaining("spaces around </s>")]);
  });

  test("a missing tokenizer, and too many stops, are refused", async () => {
    await expect(exported({ ...randomModel({}), tokenizer: undefined })).rejects.toThrow(/has no tokenizer/);
    await expect(keysOf(withStops(byteTokenizer, [1, 2, 3]))).rejects.toThrow(/tokenizer bytes: it has 4 stop tokens/);
  });
});

test.each([
  [{ norm: "layernorm" }, /model.norm=layernorm.*RMSNorm only/],
  [{ type: "qwen3", ropeScaling: "yarn", ropeFactor: 4 }, /model.ropeScaling=yarn.*only linear and llama3/],
  [{ qkNorm: true, qkvBias: true }, /both model.qkNorm and model.qkvBias/],
  [{ qkNorm: true, type: "mixtral" }, /both model.qkNorm and experts/],
  [{ qkNorm: true, ropeScaling: "llama3" }, /both model.qkNorm and model.ropeScaling=llama3/],
])("the setting %j is refused", async (fields, message) => {
  await expect(exported(randomModel(fields))).rejects.toThrow(message);
});

test.each(["qwen3-moe", "gemma3", "gpt2", "deepseek-v3", "t5"])("the family %s is refused", async (type) => {
  await expect(exported(await openSource(fixtures, type))).rejects.toThrow(`This model has model.type=${type},`);
});
