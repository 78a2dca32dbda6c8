/** One formula that launches each kernel behind shardlab/nn. test/nn/ has every op by itself. */
import { mapEntries, softmax, sumOver, tabulate } from "../../kernels/matrix.ts";
import { mul, tanh } from "../../nn/elementwise.ts";
import { logSoftmax } from "../../nn/reductions.ts";
import { gather, transpose } from "../../nn/shapes.ts";
import { asIds } from "../../nn/values.ts";
import { type Case, defineCase } from "../case.ts";
import { keepGradient, seedGradient } from "../gradients.ts";

const PICKS = 3;

/** y = gather(logSoftmax(tanh(xᵀ · gain)), picks), where the product is elementwise and broadcasts. */
const formula = defineCase({
  name: "nn ops",
  tunables: ["rows", "loads"],
  typical: { rows: 13, width: 131 },
  ranges: { rows: [1, 40], width: [2, 200] },
  examples: [{ name: "rows longer than a workgroup", sizes: { rows: 2, width: 1061 } }],
  inputs: ({ rows, width }, random) => ({
    x: random.matrix(width, rows),
    gain: random.matrix(1, width),
    picks: tabulate(rows, PICKS, () => random.integers(1, width)[0]),
    dY: random.matrix(rows, PICKS),
  }),
  trace({ width }, { x, gain, picks, dY }, results) {
    keepGradient(x, results, "dX");
    keepGradient(gain, results, "dGain");
    results.y = gather(logSoftmax(tanh(mul(transpose(x), gain))), -1, asIds(picks, width));
    seedGradient(results.y, dY);
  },
  reference({ rows, width }, { x, gain: [gain], picks, dY }) {
    const scores = tabulate(rows, width, (row, column) => Math.tanh(x[column][row] * gain[column]));
    const p = scores.map(softmax);
    const dProduct = mapEntries(scores, (score, row, column) => {
      const dScore = sumOver(PICKS, (i) => dY[row][i] * (Number(picks[row][i] === column) - p[row][column]));
      return dScore * (1 - score ** 2);
    });
    return {
      y: mapEntries(picks, (column, row) => Math.log(p[row][column])),
      dX: mapEntries(x, (_, column, row) => dProduct[row][column] * gain[column]),
      dGain: tabulate(1, width, (_, column) => sumOver(rows, (row) => dProduct[row][column] * x[column][row])),
    };
  },
});

export const NN_CASES: Case[] = [formula];
