import {
  type AttentionInputs,
  attendTo,
  attention,
  attentionGradients,
  Mask,
  outputGradient,
} from "../../graph/ops/attention.ts";
import { quantizer } from "../../graph/ops/fp8.ts";
import { unfusedAttention } from "../../graph/ops/unfused-attention.ts";
import { slice, type Tensor } from "../../graph/tensor.ts";
import * as reference from "../../kernels/attention/reference.ts";
import { type AttentionSpec, coversAttention } from "../../kernels/attention/spec.ts";
import { ATTENTION_VARIANTS } from "../../kernels/attention/variants.ts";
import { SCALER } from "../../kernels/fp8/kernel.ts";
import { quantized } from "../../kernels/fp8/reference.ts";
import { variantNamed } from "../../kernels/tuning.ts";
import { type Case, defineCase, MANY_ROWS, MANY_TERMS, type Named, type Values } from "../case.ts";
import { keepGradient, seedGradient } from "../gradients.ts";
import {
  type AttentionData,
  type AttentionSizes,
  attentionInputs,
  operandsOf,
  selfAttentionInputs,
  specOf,
  TYPICAL_ATTENTION,
} from "./attention-inputs.ts";

function inputsOf(sizes: AttentionSizes, tensors: Record<keyof AttentionData, Tensor>): AttentionInputs {
  const { sequences, causal, slidingWindow, headDim, valueDim, scale } = specOf(sizes);
  const queries = { segments: tensors.querySegments, positions: tensors.queryPositions };
  const keys = { segments: tensors.keySegments, positions: tensors.keyPositions };
  const mask = new Mask(sequences, causal, queries, keys, slidingWindow);
  return { q: tensors.q, kv: tensors.kv, mask, headDim, valueDim, scale };
}

function tracing(attend: typeof attention): Case<keyof AttentionSizes, AttentionData>["trace"] {
  return (sizes, tensors, results) => {
    keepGradient(tensors.q, results, "dQ");
    keepGradient(tensors.kv, results, "dKv");
    results.out = attend(inputsOf(sizes, tensors));
    seedGradient(results.out, tensors.dOut);
  };
}

function expected(spec: AttentionSpec, operands: reference.AttentionOperands, { dOut }: AttentionData): Named<Values> {
  return { out: reference.attention(spec, operands).out, ...reference.attentionGradients(spec, operands, dOut) };
}

function isCoveredBy(name: string, sizes: AttentionSizes): boolean {
  return coversAttention(variantNamed(ATTENTION_VARIANTS, name), specOf(sizes));
}

const ONE_GROUP = { sequences: 1, kvHeads: 1 };
const ONE_SMALL_HEAD = { ...ONE_GROUP, groupSize: 1, headDim: 4, valueDim: 4, segments: 0, causal: 0 };

const flashAttention = defineCase({
  name: "attention",
  tunables: ["attention"],
  // Values are narrower than keys, so that neither size can stand in for the other.
  typical: { ...TYPICAL_ATTENTION, valueDim: 8 },
  // Each head size is a pipeline of its own, so those are examples.
  ranges: {
    sequences: [1, 3],
    queryLength: [1, 140],
    keyLength: [1, 140],
    kvHeads: [1, 2],
    groupSize: [1, 3],
    causal: [0, 1],
    segments: [0, 4],
    slidingWindow: [0, 200],
  },
  isCoveredBy,
  examples: [
    { name: "plain causal sequences", sizes: { keyLength: 71, segments: 0 } },
    { name: "full attention", sizes: { causal: 0 } },
    { name: "a sliding window", sizes: { queryLength: 101, keyLength: 101, segments: 0, slidingWindow: 19 } },
    {
      name: "sums that are long enough to split",
      sizes: { kvHeads: 1, queryLength: 131, keyLength: 197, segments: 1 },
    },
    { name: "one query, as in decoding", sizes: { queryLength: 1, keyLength: 139, segments: 0 } },
    { name: "a few queries, some of which see no key", sizes: { queryLength: 4, keyLength: 70, slidingWindow: 9 } },
    { name: "queries that see no key", sizes: { queryLength: 80, keyLength: 3, segments: 0 } },
    { name: "scores that would overflow exp", sizes: { sharpness: 32 } },
    { name: "head size 32", sizes: { headDim: 32, valueDim: 32 }, only: ["registers-2"], isSlow: true },
    {
      name: "keys of 180 and values of 256",
      sizes: { ...ONE_GROUP, headDim: 180, valueDim: 256 },
      only: ["staged-wide"],
      isSlow: true,
    },
    {
      name: "one query, with keys of 180 and values of 256",
      sizes: { ...ONE_GROUP, headDim: 180, valueDim: 256, queryLength: 1, keyLength: 139, segments: 0 },
      only: ["split-keys"],
      isSlow: true,
    },
    {
      name: "200,000 keys",
      sizes: { ...ONE_SMALL_HEAD, queryLength: 2, keyLength: MANY_TERMS },
      only: ["registers-4", "staged-narrow"],
      isSlow: true,
    },
    {
      name: "one query, with more keys than its parts take at once",
      sizes: { ...ONE_GROUP, queryLength: 1, groupSize: 1, keyLength: 9001, segments: 0 },
      only: ["split-keys"],
      isSlow: true,
    },
    {
      name: "200,000 queries",
      sizes: { ...ONE_SMALL_HEAD, queryLength: MANY_TERMS / 2, groupSize: 2, keyLength: 3 },
      only: ["registers-4"],
      isSlow: true,
    },
    {
      name: "70,000 rows",
      sizes: { ...ONE_SMALL_HEAD, sequences: MANY_ROWS / 7, queryLength: 7, keyLength: 7, causal: 1 },
      only: ["registers-4"],
      isSlow: true,
    },
  ],
  inputs: attentionInputs,
  trace: tracing(attention),
  reference: (sizes, data) => expected(specOf(sizes), operandsOf(data), data),
});

const unfused: Case = {
  ...flashAttention,
  name: "unfused attention",
  tunables: ["rows"],
  // Each row of its scores is a workgroup, and those are slow on a software adapter.
  typical: { ...flashAttention.typical, queryLength: 19 },
  isCoveredBy: undefined,
  ranges: { ...flashAttention.ranges, queryLength: [1, 20] },
  examples: flashAttention.examples
    .filter(({ isSlow }) => !isSlow)
    .map((example) => ({ ...example, only: ["thread"] })),
  trace: tracing(unfusedAttention) as Case["trace"],
};

/** Where the keys are cut: the least that keeps the second range aligned for binding. */
const CUT = 64;

/** Two ranges of the keys, attended to in turn, must give what all of them give at once. */
const mergedAttention = defineCase({
  name: "attention by key ranges",
  tunables: ["loads"],
  typical: { ...TYPICAL_ATTENTION, sequences: 1, keyLength: 101, valueDim: 8 },
  ranges: { queryLength: [1, 140], keyLength: [CUT + 1, 140], groupSize: [1, 3], causal: [0, 1], segments: [0, 4] },
  examples: [{ name: "queries that see no key in either range", sizes: { queryLength: 130, segments: 0 } }],
  inputs: attentionInputs,
  trace(sizes, tensors, results) {
    const [first, second] = [
      [0, CUT],
      [CUT, sizes.keyLength - CUT],
    ].map(([start, count]) => {
      const [kv, keySegments, keyPositions] = [tensors.kv, tensors.keySegments, tensors.keyPositions].map((tensor) =>
        slice(tensor, start, count),
      );
      return inputsOf(sizes, { ...tensors, kv, keySegments, keyPositions });
    });
    const attended = attendTo(second, attendTo(first));
    const gradient = outputGradient(attended, tensors.dOut);
    const { dQ, dKv: dFirstKv } = attentionGradients(first, gradient);
    const { dKv: dSecondKv } = attentionGradients(second, gradient, { dQ });
    Object.assign(results, attended, { dQ, dFirstKv, dSecondKv });
  },
  reference(sizes, data) {
    const [spec, operands] = [specOf(sizes), operandsOf(data)];
    const { dQ, dKv } = reference.attentionGradients(spec, operands, data.dOut);
    return { ...reference.attention(spec, operands), dQ, dFirstKv: dKv.slice(0, CUT), dSecondKv: dKv.slice(CUT) };
  },
});

/** A bias needs queries and keys that are the same tokens, at positions that count up. */
const biased = defineCase({
  name: "attention with a bias",
  tunables: ["attention"],
  only: ["plain", "staged-narrow", "registers-1", "registers-2", "split-keys"],
  slowVariants: ["registers-2"],
  typical: { ...TYPICAL_ATTENTION, keyLength: 0, kvHeads: 3, groupSize: 1, headDim: 4, reach: 9 },
  ranges: { sequences: [1, 3], queryLength: [2, 140], kvHeads: [1, 5], reach: [1, 40] },
  isCoveredBy,
  examples: [
    { name: "in both directions", sizes: { causal: 0 }, only: ["plain", "registers-1"] },
    { name: "a few queries", sizes: { queryLength: 4, reach: 2 } },
  ],
  inputs(sizes, random) {
    const data = selfAttentionInputs(sizes, random);
    return { ...data, bias: random.matrix(2 * sizes.reach + 1, specOf(sizes).heads) };
  },
  trace(sizes, tensors, results) {
    keepGradient(tensors.bias, results, "dBias");
    tracing((inputs) => attention({ ...inputs, bias: tensors.bias }))(sizes, tensors, results);
  },
  reference(sizes, data) {
    const spec = { ...specOf(sizes), keyLength: sizes.queryLength, biasReach: sizes.reach };
    return expected(spec, { ...operandsOf(data), bias: data.bias }, data);
  },
});

/** Those of the inputs, of a weight that attention lacks, and of the gradient. */
const SCALES = [150, 1, 9000];

const inFp8 = defineCase({
  name: "fp8 attention",
  tunables: ["attention"],
  only: ["plain", "staged-narrow", "registers-1", "split-keys"],
  slowVariants: ["staged-narrow"],
  typical: { ...TYPICAL_ATTENTION, headDim: 4 },
  ranges: { sequences: [1, 3], queryLength: [1, 140], keyLength: [1, 140], causal: [0, 1] },
  isCoveredBy,
  examples: [{ name: "a few queries", sizes: { queryLength: 4 } }],
  inputs: (sizes, random) => ({
    ...attentionInputs(sizes, random),
    scalers: SCALES.map((scale) => Array(SCALER.width).fill(0).with(SCALER.scale, scale)),
  }),
  trace: (sizes, tensors, results) =>
    tracing((inputs) => attention({ ...inputs, quantize: quantizer(tensors.scalers) }))(sizes, tensors, results),
  reference(sizes, data) {
    const [q, kv] = [data.q, data.kv].map((operand) => quantized(operand, "e4m3", SCALES[0]));
    const stored = { ...data, q, kv, dOut: quantized(data.dOut, "e5m2", SCALES[2]) };
    return expected(specOf(sizes), operandsOf(stored), stored);
  },
});

const DROPOUT = { rate: 0.3, key: 0xfffffff0, firstHead: 0 };

function withDropout(
  attend: typeof attention,
  settings: Pick<Case, "name" | "tunables" | "only" | "slowVariants" | "isCoveredBy">,
): Case {
  const definition = defineCase({
    name: settings.name,
    tunables: settings.tunables,
    typical: { ...TYPICAL_ATTENTION, headDim: 4 },
    ranges: { sequences: [1, 3], queryLength: [1, 140], keyLength: [1, 140], causal: [0, 1] },
    examples: [{ name: "a few queries", sizes: { queryLength: 4 } }],
    inputs: (sizes, random) => ({
      ...attentionInputs(sizes, random),
      sequenceKeys: random.integers(sizes.sequences, 2 ** 31),
    }),
    trace(sizes, tensors, results) {
      const dropout = { ...DROPOUT, sequenceKeys: tensors.sequenceKeys };
      tracing((inputs) => attend({ ...inputs, dropout }))(sizes, tensors, results);
    },
    reference(sizes, data) {
      const randomKeys = { ofSequences: data.sequenceKeys, own: DROPOUT.key };
      return expected({ ...specOf(sizes), dropout: DROPOUT }, { ...operandsOf(data), randomKeys }, data);
    },
  });
  return { ...definition, ...settings };
}

export const ATTENTION_CASES: Case[] = [
  flashAttention,
  biased,
  inFp8,
  withDropout(attention, {
    name: "attention with dropout",
    tunables: ["attention"],
    only: ["plain", "staged-narrow", "registers-2", "split-keys"],
    slowVariants: ["staged-narrow"],
    isCoveredBy: flashAttention.isCoveredBy,
  }),
  unfused,
  withDropout(unfusedAttention, { name: "unfused attention with dropout", tunables: ["rows"], only: ["thread"] }),
  mergedAttention,
];
