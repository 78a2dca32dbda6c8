/** Attention and its gradients in float64, straight from the definition. spec.ts gives the shapes. */
import { range } from "../../util/math.ts";
import { mix } from "../dropout/hash.ts";
import { NONE } from "../kernel.ts";
import { dot, logSumExp, type Matrix, mapEntries, softmax, softmaxGradient, tabulate, type Vector } from "../matrix.ts";
import { type AttentionSpec, valueDimOf } from "./spec.ts";

/** Each token's segment, which is the document that it belongs to, and its position. */
export interface Places {
  segments: Uint32Array;
  positions: Uint32Array;
}

export interface AttentionOperands {
  q: Matrix;
  kv: Matrix;
  queries: Places;
  keys: Places;
  bias?: Matrix;
  /** With dropout, each sequence's random key, and the attention's own. */
  randomKeys?: { ofSequences: Uint32Array; own: number };
}

/** A query that sees no key gets zeros, and −∞ for its lse. */
export function attention(spec: AttentionSpec, operands: AttentionOperands): { out: Matrix; lse: Vector } {
  const out = tabulate(operands.q.length, spec.heads * valueDimOf(spec), () => 0);
  const lse: Vector = [];
  for (const { query, seen, scores, kept, columns } of eachHeadOfEachQuery(spec, operands)) {
    for (const [j, p] of softmax(scores).entries()) {
      for (let d = 0; d < valueDimOf(spec); d++)
        out[query][columns.out + d] += p * kept[j] * operands.kv[seen[j]][columns.v + d];
    }
    lse.push(logSumExp(scores));
  }
  return { out, lse };
}

export function attentionGradients(
  spec: AttentionSpec,
  operands: AttentionOperands,
  dOut: Matrix,
): { dQ: Matrix; dKv: Matrix; dBias?: Matrix } {
  const { q, kv, queries, keys } = operands;
  const [dQ, dKv] = [mapEntries(q, () => 0), mapEntries(kv, () => 0)];
  const dBias = operands.bias && mapEntries(operands.bias, () => 0);
  for (const { query, head, seen, scores, kept, columns } of eachHeadOfEachQuery(spec, operands)) {
    const p = softmax(scores);
    const dHead = headAt(dOut[query], columns.out, valueDimOf(spec));
    const dP = seen.map((key, j) => kept[j] * dot(dHead, headAt(kv[key], columns.v, valueDimOf(spec))));
    const dScores = softmaxGradient(p, dP);
    for (const [j, key] of seen.entries()) {
      if (dBias) dBias[biasRow(spec, keys.positions[key] - queries.positions[query])][head] += dScores[j];
      for (let d = 0; d < spec.headDim; d++) {
        dQ[query][columns.q + d] += spec.scale * dScores[j] * kv[key][columns.k + d];
        dKv[key][columns.k + d] += spec.scale * dScores[j] * q[query][columns.q + d];
      }
      for (const [d, value] of dHead.entries()) dKv[key][columns.v + d] += p[j] * kept[j] * value;
    }
  }
  return { dQ, dKv, ...(dBias && { dBias }) };
}

/** The row of the bias table for a key that lies this far after its query. See bias.ts. */
function biasRow({ biasReach = 0 }: AttentionSpec, distance: number): number {
  return biasReach + Math.max(-biasReach, Math.min(distance, biasReach));
}

/** The mask. */
function sees(spec: AttentionSpec, { queries, keys }: AttentionOperands, query: number, key: number): boolean {
  const distance = queries.positions[query] - keys.positions[key];
  const isNear = !spec.slidingWindow || Math.abs(distance) < spec.slidingWindow;
  const sharesSegment = queries.segments[query] !== NONE && queries.segments[query] === keys.segments[key];
  return sharesSegment && isNear && (!spec.causal || distance >= 0);
}

/** Dropout's mask, by the same hash as the kernels'. `key` counts from the start of its sequence. */
function keptFactor(
  { dropout, queryLength }: AttentionSpec,
  { randomKeys }: AttentionOperands,
  query: number,
  head: number,
  key: number,
): number {
  if (!dropout || !randomKeys) return 1;
  const queryKey = mix(
    randomKeys.ofSequences[Math.floor(query / queryLength)] ^ mix((randomKeys.own + (query % queryLength)) | 0),
  );
  const rowKey = mix((queryKey + head) | 0) >>> 8;
  return mix(rowKey ^ mix(key)) / 2 ** 32 < dropout.rate ? 0 : 1 / (1 - dropout.rate);
}

interface ScoredQuery {
  query: number;
  head: number;
  /** The keys that it sees, and its score for each. */
  seen: number[];
  scores: Vector;
  /** What dropout multiplies each probability by. */
  kept: Vector;
  /** Where this head starts in a row of q and of out, and where its key and value start in a row of kv. */
  columns: { q: number; out: number; k: number; v: number };
}

function* eachHeadOfEachQuery(spec: AttentionSpec, operands: AttentionOperands): Generator<ScoredQuery> {
  const { queryLength, keyLength, heads, kvHeads, headDim, valueDim = headDim, scale } = spec;
  for (const [query, row] of operands.q.entries()) {
    const firstKey = Math.floor(query / queryLength) * keyLength;
    const seen = range(keyLength)
      .map((j) => firstKey + j)
      .filter((key) => sees(spec, operands, query, key));
    for (let head = 0; head < heads; head++) {
      const kvHead = Math.floor(head / (heads / kvHeads));
      const columns = {
        q: head * headDim,
        out: head * valueDim,
        k: kvHead * headDim,
        v: kvHeads * headDim + kvHead * valueDim,
      };
      const own = headAt(row, columns.q, headDim);
      const biasOf = (key: number): number =>
        operands.bias?.[biasRow(spec, operands.keys.positions[key] - operands.queries.positions[query])][head] ?? 0;
      const scores = seen.map((key) => scale * dot(own, headAt(operands.kv[key], columns.k, headDim)) + biasOf(key));
      const kept = seen.map((key) => keptFactor(spec, operands, query, head, key - firstKey));
      yield { query, head, seen, scores, kept, columns };
    }
  }
}

function headAt(row: Vector, column: number, size: number): Vector {
  return row.slice(column, column + size);
}
