/**
 * Cuts a stacked projection into its attention heads, like `torch.split`, for models that do not use rope.ts. On the
 * way it can apply an RMSNorm to each head. On queries and keys that is QK-norm, which keeps attention's scores from
 * growing without bound. The gradient puts the heads back in their places, through the norm's own gradient.
 */
import {
  type HeadsSpec,
  headGainGradientKernel,
  headNormGradientKernel,
  headsKernel,
} from "../../kernels/heads/kernel.ts";
import { sum } from "../../util/math.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { rowsOf, type Tensor, type Weight, widthOf } from "../tensor.ts";
import { addTo, empty, emptyLike, launch } from "../trace.ts";
import { sumRows } from "./reduce.ts";

/** Some consecutive heads. With a `norm`, each of them gets an RMSNorm. */
export interface HeadRun {
  heads: number;
  norm?: { gain: Weight; eps: number; gainOffset?: number };
}

/**
 * Shares out the heads of x [tokens, heads · headDim] in order, into one tensor for each list of runs. For example,
 * [[q], [k, v]] gives a tensor of queries, and one of keys and values.
 */
export function splitHeads(x: Tensor, headDim: number, outputs: readonly (readonly HeadRun[])[]): Tensor[] {
  const headsIn = (runs: readonly HeadRun[]): number => sum(runs.map(({ heads }) => heads));
  const check = new Operands("Splitting heads");
  check.floats("its input", x, { width: headsIn(outputs.flat()) * headDim });
  for (const { heads, norm } of outputs.flat()) {
    check.count("each number of heads", heads);
    if (norm) check.weight("a head's gain", norm.gain, { rows: 1, width: headDim });
  }
  const tokens = rowsOf(x);
  const moves = outputs.flatMap((runs, output) =>
    runs.map(({ heads, norm }, index) => {
      const to = { of: headsIn(runs), first: headsIn(runs.slice(0, index)) };
      const from = { of: widthOf(x) / headDim, first: headsIn(outputs.slice(0, output).flat()) + to.first };
      const spec: HeadsSpec = { tokens, heads, headDim, from, to, eps: norm?.eps, gainOffset: norm?.gainOffset };
      return { spec, output, norm, gain: norm?.gain.value() };
    }),
  );
  const ys = outputs.map((runs) => emptyLike("some heads", x, [tokens, headsIn(runs) * headDim]));
  for (const { spec, output, gain } of moves) launch(headsKernel(spec), { x, gain, y: ys[output] });

  onBackward(ys, (dYs) => {
    const dX = emptyLike("the heads' gradient", x);
    for (const { spec, output, norm, gain } of moves) {
      if (!norm) {
        launch(headsKernel({ ...spec, from: spec.to, to: spec.from }), { x: dYs[output], gain, y: dX });
        continue;
      }
      const dGains = empty("the tokens' shares of a gain's gradient", [tokens, headDim]);
      const operands = { x, d_y: dYs[output], scales: empty("the heads' scales", [tokens * spec.heads]) };
      launch(headNormGradientKernel(spec), { ...operands, gain, d_x: dX });
      launch(headGainGradientKernel(spec), { ...operands, d_gains: dGains });
      sumRows(dGains, addTo(norm.gain.gradient()));
    }
    addGradient(x, () => dX);
  });
  return ys;
}

/** [tokens, q | k | v] → q and kv, where all three have the same number of heads. The width may be one shard's. */
export function splitQkv(qkv: Tensor, headDim: number): { q: Tensor; kv: Tensor } {
  const heads = widthOf(qkv) / headDim / 3;
  const [q, kv] = splitHeads(qkv, headDim, [[{ heads }], [{ heads: 2 * heads }]]);
  return { q, kv };
}
