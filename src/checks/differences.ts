/**
 * Checks an op's backward rule against its own forward pass, with no reference. For random dY and a small random move
 * of one argument, the change in Σ dY · y must equal Σ gradient · move. Those sums are taken in float64, on the host.
 */
import type { Gpu } from "../gpu/gpu.ts";
import { traceWithGradients, zeros } from "../graph/autodiff.ts";
import type { Io } from "../graph/program.ts";
import { padRows, rowsOf, type Tensor, unpadRows, widthOf } from "../graph/tensor.ts";
import { output, trace } from "../graph/trace.ts";
import { Workspace } from "../graph/workspace.ts";
import { sumOver } from "../kernels/matrix.ts";
import { tuningFor } from "../kernels/tuning.ts";
import type { Named, Values } from "./case.ts";
import { keepGradient, seedGradient } from "./gradients.ts";
import { poisoned } from "./poison.ts";
import { Random } from "./random.ts";
import { stateOf } from "./run.ts";

/** Relative to the size of the argument. A long step may cross a kink, and a short one drowns in f32's rounding. */
const STEPS = [1e-2, 1e-3, 1e-4];
/** A right rule comes within about 1e-4 at the best of those steps. A missing term or factor is off by far more. */
const TOLERANCE = 5e-3;
const DIRECTIONS = 6;
const RESULT = "The result";

export interface OpCase {
  name: string;
  /** Values for each tensor, and any setting as it is. */
  sample(random: Random): readonly (Values | number)[];
  apply(args: (Tensor | number)[]): Tensor;
}

/** The ops that plugins have defined, by name. */
export const OP_CASES = new Map<string, OpCase>();

/** An op on the device. Its numbers are dense, with no padding. */
interface LoadedOp {
  dY: Float32Array;
  /** The arguments that are floats. */
  floats: {
    name: string;
    values: Float32Array;
    gradient: Float32Array;
    yAt(values: Float32Array): Promise<Float32Array>;
  }[];
}

/** Gives the worst relative error over the arguments, with a message if that is too much. */
export async function compareWithDifferences(gpu: Gpu, op: OpCase): Promise<{ error: number; message?: string }> {
  const workspace = new Workspace(gpu);
  const random = new Random(0);
  try {
    const { dY, floats } = await load(workspace, op, random);
    let worst = 0;
    for (const argument of floats) {
      let error = Number.POSITIVE_INFINITY;
      for (const step of STEPS) {
        if (error > TOLERANCE) error = Math.min(error, await errorAtStep(argument, dY, step, random));
      }
      const message = `The gradient of ${argument.name} is off from finite differences by ${error.toExponential(1)}.`;
      if (error > TOLERANCE) return { error, message };
      worst = Math.max(worst, error);
    }
    return { error: worst };
  } catch (error) {
    await gpu.recover();
    throw error;
  } finally {
    workspace.dispose();
  }
}

async function errorAtStep(
  { values, gradient, yAt }: LoadedOp["floats"][number],
  dY: Float32Array,
  step: number,
  random: Random,
): Promise<number> {
  const size = Math.sqrt(sumOver(values.length, (i) => values[i] ** 2) / values.length) || 1;
  let [squaredDistance, squaredNorm] = [0, 0];
  for (const move of random.matrix(DIRECTIONS, values.length, { deviation: step * size })) {
    const [ahead, behind] = [1, -1].map((sign) => values.map((value, i) => value + sign * move[i]));
    const [yAhead, yBehind] = [await yAt(ahead), await yAt(behind)];
    const measured = sumOver(dY.length, (i) => dY[i] * (yAhead[i] - yBehind[i]));
    const predicted = sumOver(values.length, (i) => gradient[i] * (ahead[i] - behind[i])); // The move as it was rounded.
    squaredDistance += (predicted - measured) ** 2;
    squaredNorm += measured ** 2;
  }
  return squaredDistance && Math.sqrt(squaredDistance / squaredNorm);
}

async function load(workspace: Workspace, op: OpCase, random: Random): Promise<LoadedOp> {
  const tuning = tuningFor(workspace.gpu.adapter);
  const sample = op.sample(random);
  const args = sample.map((given, at) => (typeof given === "number" ? given : stateOf(`argument ${at + 1}`, given)));
  const floats = args.filter((arg): arg is Tensor => typeof arg !== "number" && arg.dtype !== "u32");
  const gradientName = ({ storage }: Tensor): string => `The gradient of ${storage.name}`;
  const results: Named<Tensor> = {};
  let dY: number[][] = [];
  const passes = traceWithGradients(tuning, () => {
    for (const tensor of floats) {
      results[gradientName(tensor)] = zeros(tensor.shape); // It stays, if the rule gives none.
      keepGradient(tensor, results, gradientName(tensor));
    }
    const y = op.apply(args);
    dY = random.matrix(rowsOf(y), widthOf(y));
    seedGradient(y, stateOf("dY", y.shape.length === 1 ? dY[0] : dY));
    results[RESULT] = y;
  });
  const replays = workspace.load(poisoned([...passes, trace(tuning, () => output(results))]));
  const run = async (): Promise<(name: string) => Float32Array> => {
    const io: Io = { inputs: {}, outputs: {} };
    for (const replay of replays) await replay(io);
    return (name) => denseValues(name, new Float32Array(io.outputs[name]), widthOf(results[name]));
  };

  const atStart = await run();
  atStart(RESULT); // Throws if it is unsound.
  return {
    dY: Float32Array.from(dY.flat()),
    floats: floats.map((tensor) => {
      const values = Float32Array.from((sample[args.indexOf(tensor)] as number[][]).flat());
      const set = (to: Float32Array): void => workspace.write(tensor, padRows(to, widthOf(tensor)));
      async function yAt(moved: Float32Array): Promise<Float32Array> {
        set(moved);
        const read = await run();
        set(values);
        return read(RESULT);
      }
      return { name: tensor.storage.name, values, gradient: atStart(gradientName(tensor)), yAt };
    }),
  };
}

function denseValues(name: string, padded: Float32Array, width: number): Float32Array {
  if (!padded.every(Number.isFinite)) throw new Error(`${name} has a NaN, an infinity or a part that nothing stored.`);
  const dense = unpadRows(padded, width);
  if (padRows(dense, width).some((value, index) => value !== padded[index])) {
    throw new Error(`${name} is not zero in its rows' padding. Store trim(value, quad, width).`);
  }
  return dense;
}
