// Compares llama.cpp with us on random models and small tokenizers of every kind that the format gguf takes.
import { byteTokenizer } from "../../../src/data/tokenizer.ts";
import { withPlainChat } from "../../../src/data/tokenizers/open.ts";
import { generateTokens } from "../../../src/train/inference/generate.ts";
import { randomModel, TOKENIZERS } from "../../train/gguf/models.ts";
import { compareTokens, exported, report, TEXTS, withOurs } from "./compare.ts";
import { run, withServer } from "./llama-cpp.ts";

const LLAMA3 = { ropeScaling: "llama3", ropeFactor: 8, ropeOriginalContext: 32 };
const MODELS = {
  Llama: {},
  "Llama, tied, with wide heads and Llama 3's RoPE": { tieEmbeddings: true, headDim: 32, ...LLAMA3 },
  "Llama with biases and wide heads": { qkvBias: true, headDim: 32 },
  "Llama with an adapter on an NF4 base": { lora: { rank: 4, alpha: 4, base: "nf4" } },
  "Mistral, within its window": { slidingWindow: 64 },
  Mixtral: { type: "mixtral", experts: 12, topK: 2 },
  "Mixtral with one expert a token": { type: "mixtral", topK: 1 },
  Qwen2: { qkvBias: true, ropeTheta: 1e6, normEps: 1e-6 },
  "Qwen2 with linear RoPE": { qkvBias: true, ropeScaling: "linear", ropeFactor: 4 },
  "Llama with QK-norm": { qkNorm: true },
  Qwen3: { type: "qwen3", headDim: 32, tieEmbeddings: true },
};
const PROMPT = [...byteTokenizer.encode("Call me Ishmael. Some years ago")];
const GREEDY_TOKENS = 24;
const TOLERANCE = 1e-4;
/** That of generation's smallest cache, so that both use the same programs. */
const CAPACITY = 256;

const CHAT = [
  { role: "user", content: "Café 白鯨?" },
  { role: "assistant", content: "A whale 🐋" },
  { role: "user", content: "Why?" },
];

async function checkModel(work: string, name: string, { lora, ...fields }: { lora?: object }): Promise<void> {
  // With ASCII alone for the answer to be made of, llama.cpp's server never holds a token back as half a character.
  const source = randomModel(fields, byteTokenizer, lora);
  const { read } = source.weights;
  const head = source.recipe.model.tieEmbeddings ? "model.embed_tokens.weight" : "lm_head.weight";
  source.weights.read = async (each) =>
    each === head ? (await read(each)).fill(0, 128 * 64).fill(0, 0, 64) : read(each);
  const ours = await withOurs(source, async (cluster) => {
    const [logits] = await cluster.all((rank) => rank.feed(PROMPT, 0, CAPACITY));
    const greedy = { tokens: GREEDY_TOKENS, temperature: 0 };
    const tokens = await Array.fromAsync(generateTokens(cluster, source.recipe.model, { tokens: PROMPT }, greedy));
    return { logits: [...logits], tokens };
  });
  const request = { prompt: PROMPT, n_predict: GREEDY_TOKENS, temperature: 0, return_tokens: true, n_probs: 256 };
  const theirs = await withServer(await exported(work, source), (ask) => ask("completion", request));
  const logTotal = Math.log(ours.logits.reduce((total, logit) => total + Math.exp(logit), 0));
  const [{ top_logprobs: all }] = theirs.completion_probabilities;
  const error = Math.max(...all.map(({ id, logprob }) => Math.abs(ours.logits[id] - logTotal - logprob)));
  const sameTokens = String(theirs.tokens) === String(ours.tokens);
  report(name, sameTokens && all.length === 256 && error < TOLERANCE, { sameTokens, logProbabilityError: error });
}

/** The texts that the export does not warn about. See tokenizer-kinds.ts and vocabulary.ts. */
const COMPARABLE = {
  Qwen: (text: string) => text === text.normalize("NFC"),
  Mistral: (text: string) => !/^[ ▁]|<\/?s>/.test(text),
};

async function checkTokenizer(work: string, name: string, open): Promise<void> {
  const plain = await open();
  await withServer(await exported(work, randomModel({ vocab: plain.vocab + 3 }, plain)), (ask) => {
    const texts = TEXTS.filter(COMPARABLE[name] ?? Boolean);
    return compareTokens(`${name}: texts`, ask, texts, (text) => [...plain.prefix, ...plain.encode(text)]);
  });
  const tokenizer = await withPlainChat(plain);
  await withServer(await exported(work, randomModel({}, tokenizer)), async (ask) => {
    const { prompt } = await ask("apply-template", { messages: CHAT });
    await compareTokens(`${name}: a chat`, ask, [prompt], () => [...tokenizer.encode(tokenizer.chat(CHAT, true))]);
  });
}

/** llama-quantize makes each type from our f32 file, and its tensors must have the hashes of ours. */
async function checkRounding(work: string, dtype: string): Promise<void> {
  const source = randomModel({ type: "mixtral" });
  const [whole, ours] = [await exported(work, source), await exported(work, source, dtype)];
  run("llama-quantize", `${whole}/model.gguf`, `${whole}/theirs.gguf`, dtype, "1");
  const hashes = (file: string): string[] =>
    [...run("llama-gguf-hash", "--sha256", file).matchAll(/(\w{64}) .*:(\S+)$/gm)].map(([, hash, name]) => name + hash);
  const [mine, theirs] = [hashes(`${ours}/model.gguf`), hashes(`${whole}/theirs.gguf`)];
  const isSame = mine.length > 0 && String(mine.toSorted()) === String(theirs.toSorted());
  report(`${dtype} has llama-quantize's bytes`, isSame, { tensors: mine.length });
}

const work = await Deno.makeTempDir();
try {
  for (const [name, fields] of Object.entries(MODELS)) await checkModel(work, name, fields);
  for (const [name, open] of Object.entries(TOKENIZERS)) await checkTokenizer(work, name, open);
  for (const dtype of ["bf16", "f16", "q8_0"]) await checkRounding(work, dtype);
} finally {
  await Deno.remove(work, { recursive: true });
}
