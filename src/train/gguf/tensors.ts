/**
 * A model's weights as llama.cpp wants them. Most only change their names. But a layer's experts are stacked into one
 * tensor, and Llama's query and key rows are reordered, because llama.cpp pairs a head's values differently for RoPE.
 */
import type { Dtype } from "../../io/tensors/dtypes.ts";
import type { GgufTensor } from "../../io/tensors/gguf.ts";
import { Q8_BLOCK_VALUES } from "../../io/tensors/q8-blocks.ts";
import type { TensorInfo, TensorSource } from "../../io/tensors/safetensors.ts";
import { ropeFrequencies } from "../../kernels/rope/kernel.ts";
import { weightSpecs } from "../blocks.ts";
import type { GgufConfig, GgufModel } from "./architecture.ts";

/** llama.cpp's name for each module, by the last part of Hugging Face's. */
const MODULES: Record<string, string> = {
  embed_tokens: "token_embd",
  input_layernorm: "attn_norm",
  q_proj: "attn_q",
  k_proj: "attn_k",
  v_proj: "attn_v",
  q_norm: "attn_q_norm",
  k_norm: "attn_k_norm",
  o_proj: "attn_output",
  post_attention_layernorm: "ffn_norm",
  gate_proj: "ffn_gate",
  up_proj: "ffn_up",
  down_proj: "ffn_down",
  gate: "ffn_gate_inp",
  w1: "ffn_gate_exps",
  w3: "ffn_up_exps",
  w2: "ffn_down_exps",
  norm: "output_norm",
  lm_head: "output",
};

export function ggufTensors({ architecture, config }: GgufModel, weights: TensorSource, dtype: Dtype): GgufTensor[] {
  // A layer's experts share a name, and are declared in order.
  const groups = new Map<string, TensorInfo[]>();
  for (const spec of weightSpecs(config)) {
    const name = ggufName(spec.name);
    groups.set(name, [...(groups.get(name) ?? []), spec]);
  }
  const tensors = [...groups].map(([name, specs]): GgufTensor => {
    const shape = name.includes("_exps.") ? [specs.length, ...specs[0].shape] : specs[0].shape;
    const isInterleaved = architecture === "llama" && /\.attn_[qk]\./.test(name);
    const pieces = specs.map((spec) => async () => {
      const values = await weights.read(spec.name);
      return isInterleaved ? interleaveHalves(values, spec.shape[0], config.headDim) : values;
    });
    return { name, shape, dtype: storedType(name, shape, dtype), pieces };
  });
  return config.ropeScaling === "llama3" ? [ropeDivisors(config), ...tensors] : tensors;
}

/** "model.layers.3.self_attn.q_proj.weight" becomes "blk.3.attn_q.weight". */
function ggufName(name: string): string {
  const [module, kind] = name.split(".").slice(-2);
  const layer = /^model\.layers\.(\d+)\./.exec(name)?.[1];
  if (!Object.hasOwn(MODULES, module)) throw new Error(`The weight ${name} has no name in GGUF.`);
  return `${layer === undefined ? "" : `blk.${layer}.`}${MODULES[module]}.${kind}`;
}

/**
 * Vectors and routers stay f32. They are tiny, and a rounded router could send a token to another expert. A matrix
 * whose rows are not whole blocks cannot be quantized, and takes f16.
 */
function storedType(name: string, shape: readonly number[], dtype: Dtype): Dtype {
  if (shape.length === 1 || name.includes(".ffn_gate_inp.")) return "f32";
  return dtype === "q8_0" && shape[shape.length - 1] % Q8_BLOCK_VALUES !== 0 ? "f16" : dtype;
}

/**
 * We and transformers rotate a head's value i together with value i + headDim / 2, while llama.cpp's Llama rotates
 * neighbours. So each head's rows 0 1 2 3 4 5 become 0 3 1 4 2 5. Queries and keys move alike, so no score changes.
 */
function interleaveHalves(values: Float32Array, rows: number, headDim: number): Float32Array {
  const width = values.length / rows;
  const moved = new Float32Array(values.length);
  for (let row = 0; row < rows; row++) {
    const inHead = row % headDim;
    const from = row - inHead + Math.floor(inHead / 2) + (inHead % 2) * (headDim / 2);
    moved.set(values.subarray(from * width, (from + 1) * width), row * width);
  }
  return moved;
}

/** Llama 3's RoPE scaling, as the number by which llama.cpp divides each frequency. */
function ropeDivisors(config: GgufConfig): GgufTensor {
  const pairs = config.headDim / 2;
  const scaled = ropeFrequencies(pairs, config.ropeTheta, config);
  const divisors = Float32Array.from(ropeFrequencies(pairs, config.ropeTheta), (plain, pair) => plain / scaled[pair]);
  return { name: "rope_freqs.weight", shape: [pairs], dtype: "f32", pieces: [async () => divisors] };
}
