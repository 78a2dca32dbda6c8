/**
 * GPT-2's Hugging Face folder. Its files lay out two things differently from our weights, and these views convert them:
 *
 *   - A projection is a "Conv1D", whose matrix is [in, out]. Ours is [out, in], as in every other model.
 *   - The outputs of c_attn are all the queries, then all the keys, then all the values. Ours are a head at a time.
 */
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import { readActivation, writeActivation } from "../hugging-face/activations.ts";
import { checkClass, commonKeys, readData, refuseQuantized, warnOfUnknown } from "../hugging-face/common-keys.ts";
import { asFloat, keysFor, Settings } from "../hugging-face/config-json.ts";
import type { HuggingFaceFormat } from "../hugging-face/format.ts";
import { hiding, renamed, transposed, withoutCopy, withRowBlocksSwapped } from "../hugging-face/tensor-views.ts";
import type { Gpt2Config } from "./config.ts";

const ARCHITECTURE = "GPT2LMHeadModel";
const [EMBEDDING, HEAD] = ["transformer.wte.weight", "lm_head.weight"];

const KEYS = {
  layers: "n_layer",
  hidden: "n_embd",
  heads: "n_head",
  ffn: "n_inner",
  vocab: "vocab_size",
  context: "n_positions",
  normEps: "layer_norm_epsilon",
  tieEmbeddings: "tie_word_embeddings",
};
const DEFAULTS = { layers: 12, hidden: 768, heads: 12, vocab: 50_257, context: 1024 };
const DROPOUTS = ["resid_pdrop", "embd_pdrop", "attn_pdrop"];
/** These serve other heads, or change only rounding. */
const UNUSED_KEYS = /^(summary_.*|n_ctx|n_special|predict_special_tokens|reorder_and_upcast_attn)$/;

const CONV1D = /\.(c_attn|c_proj|c_fc)\.weight$/;
/** The tensors that have a row for each output of c_attn. */
const QKV = /\.c_attn\.(weight|bias|lora_B\.weight)$/;
/** Old files hold the causal mask. */
const MASKS = /\.attn\.(masked_)?bias$/;

const byHead = (source: TensorSource, { heads }: Gpt2Config): TensorSource =>
  withRowBlocksSwapped(source, QKV, 3, heads);
const byRole = (source: TensorSource, { heads }: Gpt2Config): TensorSource =>
  withRowBlocksSwapped(source, QKV, heads, 3);

export const gpt2Format: HuggingFaceFormat<Gpt2Config> = {
  peftTask: "CAUSAL_LM",
  peftLayout: { read: byHead, write: byRole, keys: { fan_in_fan_out: true } },
  ties: [{ name: EMBEDDING, aliases: [HEAD], canUntie: true }],
  readConfig(json) {
    const settings = new Settings(json);
    refuseQuantized(settings);
    const warnings = checkClass(settings, ARCHITECTURE, /LMHeadModel$/);
    settings.expect({ scale_attn_weights: true, scale_attn_by_inverse_layer_idx: false, add_cross_attention: false });
    const sizes = { ...DEFAULTS, ...settings.fields(KEYS) };
    const name = settings.get("activation_function") ?? "gelu_new";
    const activation = readActivation("activation_function", name, ["gelu-tanh", "gelu", "relu"]);
    const data = readData(settings, sizes.context);
    const unread = settings.unread().filter((key) => !DROPOUTS.includes(key) && !UNUSED_KEYS.test(key));
    warnings.push(...warnOfUnknown(unread, ARCHITECTURE));
    return { model: { ffn: 4 * sizes.hidden, ...sizes, activation }, data, warnings };
  },
  writeConfig: (config, tokenizer) => ({
    // Left out, the special ids would be those of GPT-2's own vocabulary.
    bos_token_id: null,
    eos_token_id: null,
    ...commonKeys("gpt2", ARCHITECTURE, tokenizer),
    ...keysFor(KEYS, config),
    layer_norm_epsilon: asFloat(config.normEps),
    activation_function: writeActivation(config.activation),
    initializer_range: asFloat(config.initStd),
    ...Object.fromEntries(DROPOUTS.map((key) => [key, asFloat(0)])),
  }),
  readWeights(source, config) {
    // The first files were saved from the model without its head, so their names have no prefix.
    const named = renamed(hiding(source, MASKS), (name) =>
      name.replace(/^(?!transformer\.|lm_head\.)/, "transformer."),
    );
    return byHead(transposed(config.tieEmbeddings ? withoutCopy(named, EMBEDDING, HEAD) : named, CONV1D), config);
  },
  writeWeights: (source, config) => transposed(byRole(source, config), CONV1D),
};
