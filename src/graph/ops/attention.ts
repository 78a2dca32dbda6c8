/**
 * Scaled dot-product attention, like `F.scaled_dot_product_attention`. Each query takes a weighted average of the
 * values of the keys that the mask lets it see. For one head:
 *
 *   forward    P = softmax(scale · Q · Kᵀ + bias)      out = P · V
 *   backward   dV = Pᵀ · d_out                         dS = P ∘ (d_out · Vᵀ − delta)
 *              dQ = scale · dS · K                     dK = scale · dSᵀ · Q
 *
 * Here ∘ multiplies elementwise, and a query's delta is the dot product of its `out` and its `d_out`.
 *
 * P has an entry for every pair of tokens, so its memory would grow with the square of the length. FlashAttention never
 * stores it. The forward pass saves only the log-sum-exp (lse) of each query's scores, and the backward pass rebuilds P
 * as exp(score − lse). The lse also lets results over separate sets of keys be merged exactly, which ring attention
 * relies on (see parallel/context/ring.ts). unfused-attention.ts is the version that stores P.
 *
 * With grouped-query attention (GQA) there are fewer key and value heads than query heads, and a group of query heads
 * shares each. That shrinks the KV cache.
 *
 * In fp8, which is `trainer.fp8Attention`, the kernels read Q, K, V and d_out in a byte each. Those are also the copies
 * that are saved for the backward pass, and that ring attention sends.
 *
 * Vaswani et al. 2017, "Attention Is All You Need", arXiv:1706.03762.
 * Dao et al. 2022, "FlashAttention: Fast and Memory-Efficient Exact Attention with IO-Awareness", arXiv:2205.14135.
 * Ainslie et al. 2023, "GQA: Training Generalized Multi-Query Transformer Models from Multi-Head Checkpoints",
 * arXiv:2305.13245.
 */
import { InputError } from "../../errors.ts";
import { attentionDeltaKernel, keyValueGradientKernel, queryGradientKernel } from "../../kernels/attention/backward.ts";
import { type RowPlaces, rowKeysKernel } from "../../kernels/attention/dropout.ts";
import { attentionKernel, type ForwardBuffer, mergeAttentionKernel } from "../../kernels/attention/forward.ts";
import { keyRangesKernel } from "../../kernels/attention/key-ranges.ts";
import type { OperandBuffer } from "../../kernels/attention/scaled.ts";
import type { InputBuffer } from "../../kernels/attention/shared.ts";
import {
  type AttentionSpec,
  MAX_HEAD_DIM,
  type SequenceShard,
  type Splits,
  valueDimOf,
  type Window,
} from "../../kernels/attention/spec.ts";
import { keySplitsFor, splitKeysKernel } from "../../kernels/attention/split-keys.ts";
import { mergeSplitsKernel, splitsFor } from "../../kernels/attention/splits.ts";
import { chooseAttention, chooseAttentionBackward, windowsOf } from "../../kernels/attention/variants.ts";
import type { Kernel } from "../../kernels/kernel.ts";
import { cached } from "../../util/objects.ts";
import { addGradient, onBackward, zeros } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { type DType, quadsOf, rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { addTo, currentTuning, type Destination, empty, launch } from "../trace.ts";
import type { Quantizer } from "./linear.ts";
import { sumRows } from "./reduce.ts";

/**
 * Each token's segment and position, both [tokens]. A segment is one of the documents that are packed into a sequence.
 * Within a sequence, the tokens must be in order of (segment, position).
 */
export interface TokenPlaces {
  segments: Tensor;
  positions: Tensor;
  /** True of tokens that context parallelism does not cut, such as the patches of images. */
  isWhole?: boolean;
}

/**
 * Says which keys each query sees: those of its own segment and, if the mask is causal, none after its own position.
 * Those keys are always consecutive, so the mask is not a matrix but a key range for each query. For two causal
 * documents in one sequence:
 *
 *   token       0     1     2     3     4
 *   segment     0     0     0     1     1
 *   sees keys   0     0–1   0–2   3     3–4
 *
 * One mask serves every layer of a program, and computes its ranges once.
 */
export class Mask {
  readonly shape: Pick<AttentionSpec, "sequences" | "queryLength" | "keyLength" | "causal">;
  private readonly known: { queries?: Tensor; keys?: Tensor } = {};
  private readonly otherWindows = new Map<number, Mask>();

  constructor(
    sequences: number,
    causal: boolean,
    readonly queries: TokenPlaces,
    readonly keys = queries,
    /** The sliding window: a query sees at most this many positions, its own included. Zero means no limit. */
    readonly window = 0,
  ) {
    const [queryLength, keyLength] = [queries, keys].map(({ segments }) => widthOf(segments) / sequences);
    this.shape = { sequences, causal, queryLength, keyLength };
  }

  withKeys(keys: TokenPlaces): Mask {
    return new Mask(this.shape.sequences, this.shape.causal, this.queries, keys, this.window);
  }

  /** The same mask under another sliding window. All the layers that ask for that window share it. @internal */
  withWindow(window: number): Mask {
    const { sequences, causal } = this.shape;
    if (window === this.window) return this;
    return cached(this.otherWindows, window, () => new Mask(sequences, causal, this.queries, this.keys, window));
  }

  /** The released name of `keyRanges`, which plugins can reach through `batch.mask`. */
  readonly spans = this.keyRanges;

  /** For "queries", the bounds of each query's keys. For "keys", the bounds of the queries that see each key. */
  keyRanges(side: "queries" | "keys"): Tensor {
    const known = this.known[side];
    if (known) return known;
    const [own, other] = side === "queries" ? [this.queries, this.keys] : [this.keys, this.queries];
    const ranges = empty("attention's key ranges", [2 * widthOf(own.segments)], "u32");
    launch(keyRangesKernel(this.shape, side, this.window), {
      own_segments: own.segments,
      own_positions: own.positions,
      other_segments: other.segments,
      other_positions: other.positions,
      ranges: ranges,
    });
    this.known[side] = ranges;
    return ranges;
  }
}

export interface AttentionInputs {
  /** [query tokens, heads · headDim] */
  q: Tensor;
  /** [key tokens, kvHeads · (headDim + valueDim)]: all the key heads, and then all the value heads. */
  kv: Tensor;
  mask: Mask;
  headDim: number;
  /** The size of a value, if it is not `headDim`. */
  valueDim?: number;
  /** Multiplies the scores. It is usually 1 / √headDim. */
  scale: number;
  /** T5's relative position bias, for self-attention whose positions count up by one. See kernels/attention/bias.ts. */
  bias?: Tensor;
  /** Converts the operands to fp8. The trainer adds this, and a model does not. See fp8.ts. */
  quantize?: Quantizer;
  /** The trainer adds this too. See train/dropout.ts. */
  dropout?: AttentionDropout;
}

/** Dropout on the probabilities. Each kind of parallelism notes here which heads or tokens the rank has. */
export interface AttentionDropout extends RowPlaces {
  rate: number;
  /** [sequences]: a random key for each. */
  sequenceKeys: Tensor;
  keyShard?: SequenceShard;
}

/** The inputs as the kernels read them. If q and kv are in fp8, `dtype` is the type that they had, and that results get. */
export type StoredInputs = AttentionInputs & { dtype?: DType };

/** Queries, keys and values share one scale, as they do in Transformer Engine. */
export function asStored(inputs: AttentionInputs): StoredInputs {
  const { q, kv, bias, quantize } = inputs;
  if (!quantize) return inputs;
  // With a bias and the scales, the backward pass would need more buffers than a kernel may have.
  if (bias) throw new InputError("Attention in fp8 cannot add a position bias. Leave trainer.fp8Attention out.");
  specOf(inputs);
  return { ...inputs, q: quantize("input", q), kv: quantize("input", kv), dtype: q.dtype };
}

export interface Attended {
  /** [query tokens, heads · valueDim] */
  out: Tensor;
  /** [query tokens · heads]: the log-sum-exp of each query's scores. */
  lse: Tensor;
  /** [query tokens · heads]: with dropout, the keys of its mask. */
  rowKeys?: Tensor;
}

export function attention(inputs: AttentionInputs): Tensor {
  const stored = asStored(inputs);
  const attended = attendTo(stored);
  onBackward([attended.out], ([dOut]) => {
    const { q, bias } = inputs;
    const dBiases = bias && zeros([rowsOf(q), 4 * quadsOf(bias)]);
    const { dQ, dKv } = attentionGradients(stored, outputGradient(attended, dOut, inputs.quantize), { dBiases });
    addGradient(q, () => dQ);
    addGradient(inputs.kv, () => dKv);
    if (!bias || !dBiases) return;
    const dBias = empty("the attention bias's gradient", bias.shape);
    sumRows(dBiases, dBias);
    addGradient(bias, () => dBias);
  });
  return attended.out;
}

/** Checks the inputs, and returns the sizes that the kernels need. The head counts follow from the widths. */
export function specOf(inputs: AttentionInputs): AttentionSpec {
  const { q, kv, mask, headDim, valueDim = headDim, scale, bias, dropout } = inputs;
  const check = new Operands("Attention");
  check.require(mask instanceof Mask, '"mask" to be the mask of the batch', mask);
  const { sequences, queryLength, keyLength } = mask.shape;
  check.floats('"q"', q, { rows: sequences * queryLength });
  check.floats('"kv"', kv, { rows: sequences * keyLength });
  check.number('"scale"', scale);
  for (const [role, size] of Object.entries({ headDim, valueDim })) {
    check.require(size > 0 && size % 4 === 0, `"${role}" to be a multiple of 4`, size);
  }
  const [heads, kvHeads] = [widthOf(q) / headDim, widthOf(kv) / (headDim + valueDim)];
  check.require(Number.isInteger(heads), `"q" to be whole heads of ${headDim}`, q);
  const pairs = `"kv" to be keys of ${headDim} and then as many values of ${valueDim}, in a number that divides the ${heads} query heads`;
  check.require(Number.isInteger(kvHeads) && heads % kvHeads === 0, pairs, kv);
  if (bias) check.floats('"bias"', bias, { width: heads });
  const largest = Math.max(headDim, valueDim);
  if (largest > MAX_HEAD_DIM) {
    throw new InputError(`Attention takes heads of up to ${MAX_HEAD_DIM}, and was given ${largest}.`);
  }
  const biasReach = bias && (rowsOf(bias) - 1) / 2;
  const sizes = { ...mask.shape, heads, kvHeads, headDim, valueDim, scale, slidingWindow: mask.window, biasReach };
  if (dropout) check.integers("dropout's key for each sequence", dropout.sequenceKeys, sequences);
  return {
    ...sizes,
    ...(q.scaler && { isScaled: true }),
    ...(dropout && { dropout: { rate: dropout.rate, keyShard: dropout.keyShard } }),
  };
}

/** With dropout, the random key of each head of each query. See kernels/attention/dropout.ts. */
export function rowKeysOf(inputs: AttentionInputs): Tensor | undefined {
  const { q, headDim, dropout } = inputs;
  if (!dropout) return undefined;
  const rowKeys = empty("the keys of attention's dropout", [(rowsOf(q) * widthOf(q)) / headDim], "u32");
  launch(rowKeysKernel(specOf(inputs), dropout), { sequence_keys: dropout.sequenceKeys, row_keys: rowKeys });
  return rowKeys;
}

/** A kernel takes an operand under one name if it is in fp8, and under another if not. See kernels/attention/scaled.ts. */
function inputOperands({ q, kv, bias }: StoredInputs): Record<Exclude<InputBuffer, "ranges">, Tensor | undefined> {
  return { q, kv, bias, scaled_q: q, scaled_kv: kv, qkv_scaler: q.scaler };
}

function gradientOperands({
  d_out,
  terms,
}: OutputGradient): Record<OperandBuffer<"d_out"> | "terms", Tensor | undefined> {
  return { d_out, terms, scaled_d_out: d_out, d_out_scaler: d_out.scaler };
}

/** The forward pass alone, with no gradient. Given the result `soFar` over other keys, it merges these keys in. */
export function attendTo(inputs: StoredInputs, soFar?: Attended): Attended {
  const { q, mask, dtype = q.dtype } = inputs;
  const spec = specOf(inputs);
  const [rows, valueDim] = [rowsOf(q) * spec.heads, valueDimOf(spec)];
  const variant = chooseAttention(currentTuning(), spec);
  const rowKeys = soFar?.rowKeys ?? rowKeysOf(inputs);
  const operands = { ...inputOperands(inputs), row_keys: rowKeys, ranges: mask.keyRanges("queries") };
  const operation = { tunable: "attention", spec } as const;

  let merged = soFar;
  /** Launches a kernel that writes a result for each of `parts`, and merges those into the result so far. */
  const attendToSomeKeys = (kernel: Kernel<ForwardBuffer>, parts: number): void => {
    const out = empty("attention", [rowsOf(q), spec.heads * valueDim], dtype);
    const lse = empty("attention's log-sum-exp", [rows]);
    if (parts === 1) launch(kernel, { ...operands, out, lse }, operation);
    else {
      const outs = empty("attention over each part of the keys", [parts * rows, valueDim]);
      const lses = empty("the log-sum-exp of each part of the keys", [parts * rows]);
      launch(kernel, { ...operands, out: outs, lse: lses }, operation);
      launch(mergeSplitsKernel(rows, parts, valueDim), { outs, lses, out, lse }, operation);
    }
    if (merged) launch(mergeAttentionKernel(rows, valueDim), { more_out: out, more_lse: lse, ...merged }, operation);
    merged ??= { out, lse, ...(rowKeys && { rowKeys }) };
  };
  // Decoding has few queries, so it fills the GPU by splitting the keys. Otherwise a long sequence takes one launch for
  // each window of keys, which bounds the length of a kernel's loops.
  if (variant.suits === "decoding") {
    const parts = keySplitsFor(spec);
    attendToSomeKeys(splitKeysKernel(spec, parts), parts);
  } else {
    const parts = splitsFor("forward", spec, variant);
    for (const window of windowsOf(spec.keyLength, variant.passesPerRow(spec))) {
      attendToSomeKeys(attentionKernel(spec, variant, window, parts), parts.inner);
    }
  }
  return merged as Attended;
}

/**
 * All that the backward pass over some of the keys needs to know about the rest. `terms` holds the lse and the delta of
 * each head of each query.
 */
export interface OutputGradient {
  d_out: Tensor;
  terms: Tensor;
}

export function outputGradient({ out, lse, rowKeys }: Attended, dOut: Tensor, quantize?: Quantizer): OutputGradient {
  const rows = widthOf(lse);
  const terms = empty("attention's row terms", [rows, 3]);
  // The delta comes from the rounded gradient too. Otherwise the gradients of a query's scores would not sum to zero.
  const gradient = { d_out: quantize?.("gradient", dOut) ?? dOut, terms };
  const isScaled = gradient.d_out.scaler !== undefined;
  const kernel = attentionDeltaKernel(rows, (out.shape[0] * out.shape[1]) / rows, {
    isScaled,
    drops: rowKeys !== undefined,
  });
  launch(kernel, { out, lse, row_keys: rowKeys, ...gradientOperands(gradient) });
  return gradient;
}

/** The backward pass alone. It adds to the gradients that it is given in `soFar`, and makes new ones for the rest. */
export function attentionGradients(
  inputs: StoredInputs,
  gradient: OutputGradient,
  soFar: { dQ?: Tensor; dKv?: Tensor; dBiases?: Tensor } = {},
): { dQ: Tensor; dKv: Tensor } {
  const { q, kv, mask, dtype } = inputs;
  const spec = specOf(inputs);
  const variant = chooseAttentionBackward(currentTuning(), spec);
  const passes = variant.passesPerRow(spec);
  const dQ = soFar.dQ ?? empty("the queries' gradient", q.shape, dtype ?? q.dtype);
  const dKv = soFar.dKv ?? empty("the keys' and values' gradient", kv.shape, dtype ?? kv.dtype);
  const operands = { ...inputOperands(inputs), ...gradientOperands(gradient), d_biases: soFar.dBiases };
  const operation = { tunable: "attention", spec } as const;
  const [forQ, forKv] = [splitsFor("dq", spec, variant), splitsFor("dkv", spec, variant)];
  const keyWindows = windowsOf(spec.keyLength, passes);
  const queryWindows = windowsOf(spec.queryLength, (passes * spec.heads) / spec.kvHeads / forKv.heads);
  sumOverParts(dQ, soFar.dQ !== undefined, forQ, keyWindows, (window, d_q) => {
    const kernel = queryGradientKernel(spec, variant, window, forQ);
    launch(kernel, { ...operands, ranges: mask.keyRanges("queries"), d_q }, operation);
  });
  sumOverParts(dKv, soFar.dKv !== undefined, forKv, queryWindows, (window, d_kv) => {
    const kernel = keyValueGradientKernel(spec, variant, window, forKv);
    launch(kernel, { ...operands, ranges: mask.keyRanges("keys"), d_kv }, operation);
  });
  return { dQ, dKv };
}

/**
 * Launches a gradient kernel for each window, each adding to the result of the one before. If the kernel writes its
 * result in several parts, those are then summed into `gradient`.
 */
function sumOverParts(
  gradient: Tensor,
  isAddedTo: boolean,
  { heads, inner }: Splits,
  windows: readonly Window[],
  launchOver: (window: Window, into: Destination) => void,
): void {
  const whole = isAddedTo ? addTo(gradient) : gradient;
  const parts = heads * inner > 1 ? empty("parts of a gradient", [heads * inner, 4 * quadsOf(gradient)]) : undefined;
  for (const window of windows) launchOver(window, window.start > 0 ? addTo(parts ?? gradient) : (parts ?? whole));
  if (parts) sumRows(parts, whole);
}
