import { splitHeads } from "../../graph/ops/heads.ts";
import * as reference from "../../kernels/heads/reference.ts";
import { cutColumns, plus, sideBySide } from "../../kernels/matrix.ts";
import { type Case, defineCase } from "../case.ts";
import { keepGradient, seedGradient, weightOf } from "../gradients.ts";

/** Large enough that leaving it out would show. */
const EPS = 1e-3;

/** A stacked projection is cut into q and kv. With `isNormed`, q and k each get a norm of their own. */
const split = defineCase({
  name: "split heads",
  tunables: ["loads"],
  typical: { tokens: 71, heads: 3, kvHeads: 2, headDim: 12, isNormed: 1, gainOffset: 0 },
  // Each head size is a pipeline of its own, so those are examples.
  ranges: { tokens: [1, 150], heads: [1, 5], kvHeads: [1, 3], isNormed: [0, 1], gainOffset: [0, 1] },
  examples: [
    { name: "no norm", sizes: { isNormed: 0 } },
    { name: "a gain centred on zero", sizes: { gainOffset: 1 } },
    { name: "heads of one quad", sizes: { headDim: 4 }, only: ["buffers"] },
  ],
  inputs: ({ tokens, heads, kvHeads, headDim }, random) => ({
    x: random.matrix(tokens, (heads + 2 * kvHeads) * headDim, { mean: 0.5 }),
    qGain: random.matrix(1, headDim),
    kGain: random.matrix(1, headDim),
    dQGain: random.matrix(1, headDim),
    dKGain: random.matrix(1, headDim),
    dQ: random.matrix(tokens, heads * headDim),
    dKv: random.matrix(tokens, 2 * kvHeads * headDim),
  }),
  trace({ heads, kvHeads, headDim, isNormed, gainOffset }, { x, qGain, kGain, dQGain, dKGain, dQ, dKv }, results) {
    keepGradient(x, results, "dX");
    const gains = [weightOf(qGain, dQGain), weightOf(kGain, dKGain)];
    const [qNorm, kNorm] = gains.map((gain) => (isNormed ? { gain, eps: EPS, gainOffset } : undefined));
    const [q, kv] = splitHeads(x, headDim, [
      [{ heads, norm: qNorm }],
      [{ heads: kvHeads, norm: kNorm }, { heads: kvHeads }],
    ]);
    seedGradient(q, dQ);
    seedGradient(kv, dKv);
    Object.assign(results, { q, kv, dQGain, dKGain });
  },
  reference(
    { heads, kvHeads, headDim, isNormed, gainOffset },
    { x, qGain: [qGain], kGain: [kGain], dQGain, dKGain, dQ, dKv },
  ) {
    const kvWidths = [kvHeads * headDim, kvHeads * headDim];
    const [q, k, v] = cutColumns(x, [heads * headDim, ...kvWidths]);
    if (!isNormed) return { q, kv: sideBySide([k, v]), dX: sideBySide([dQ, dKv]), dQGain, dKGain };
    const [dK, dV] = cutColumns(dKv, kvWidths);
    const settings = { eps: EPS, gainOffset };
    const ofQ = reference.headNormGradients(q, qGain, settings, dQ);
    const ofK = reference.headNormGradients(k, kGain, settings, dK);
    return {
      q: reference.headNorm(q, qGain, settings),
      kv: sideBySide([reference.headNorm(k, kGain, settings), v]),
      dX: sideBySide([ofQ.dX, ofK.dX, dV]),
      dQGain: plus(dQGain, [ofQ.dGain]),
      dKGain: plus(dKGain, [ofK.dGain]),
    };
  },
});

export const HEADS_CASES: Case[] = [split];
