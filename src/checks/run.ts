/** A check is four steps, which a benchmark can also take one by one: inputs, trace, reference and comparison. */
import type { Gpu } from "../gpu/gpu.ts";
import { traceWithGradients } from "../graph/autodiff.ts";
import type { Io, Program } from "../graph/program.ts";
import { padRows, state, type Tensor } from "../graph/tensor.ts";
import { output, trace } from "../graph/trace.ts";
import { Workspace } from "../graph/workspace.ts";
import type { Tuning } from "../kernels/tuning.ts";
import { type Case, isMatrix, type Named, type Values } from "./case.ts";
import { relativeError } from "./compare.ts";
import { poisoned } from "./poison.ts";
import { Random } from "./random.ts";

/** Some hundred times f32's rounding, and far below what one wrong or missing term gives. */
const DEFAULT_TOLERANCE = 1e-5;

/** A case at some sizes, with its inputs and answers. Any number of variants can be run on it. */
export interface Problem {
  definition: Case;
  sizes: Named<number>;
  inputs: Named<Values>;
  expected: Named<Values>;
}

export interface Outcome {
  /** For each result. See compare.ts. */
  errors: Named<number>;
  /** Says which results are wrong, if any are. */
  failure?: string;
}

export function poseProblem(definition: Case, sizes: Named<number>, seed = 0): Problem {
  const inputs = definition.inputs(sizes, new Random(seed));
  return { definition, sizes, inputs, expected: definition.reference(sizes, inputs) };
}

/** The inputs are state, so the programs can be replayed with no upload. */
export function traceProblem(
  { definition, sizes, inputs }: Omit<Problem, "expected">,
  tuning: Tuning,
): [forward: Program, backward: Program, readback: Program] {
  const tensors = Object.fromEntries(Object.entries(inputs).map(([name, values]) => [name, stateOf(name, values)]));
  const results: Named<Tensor> = {};
  const passes = traceWithGradients(tuning, () => definition.trace(sizes, tensors, results));
  return [...passes, trace(tuning, () => output(results))];
}

export function judge(
  { definition, expected }: Problem,
  outputs: Io["outputs"],
  tolerance = definition.tolerance ?? DEFAULT_TOLERANCE,
): Outcome {
  const errors: Named<number> = {};
  const faults: string[] = [];
  for (const name of Object.keys({ ...expected, ...outputs })) {
    if (!outputs[name] || !expected[name]) throw new Error(`The trace and the reference must both give "${name}".`);
    const error = relativeError(outputs[name], expected[name]);
    errors[name] = error;
    if (error === Number.POSITIVE_INFINITY) faults.push(`${name} has a NaN, a wrong integer or dirty padding`);
    else if (error > tolerance) faults.push(`${name} is off by ${error.toExponential(1)}`);
  }
  return { errors, failure: faults.join("; ") || undefined };
}

export async function runProblem(gpu: Gpu, problem: Problem, tuning: Tuning, tolerance?: number): Promise<Outcome> {
  const workspace = new Workspace(gpu);
  const io: Io = { inputs: {}, outputs: {} };
  try {
    for (const replay of workspace.load(poisoned(traceProblem(problem, tuning)))) await replay(io);
  } catch (error) {
    await gpu.recover(); // Otherwise one kernel that the driver refuses would fail every check after it.
    throw error;
  } finally {
    workspace.dispose();
  }
  return judge(problem, io.outputs, tolerance);
}

export function stateOf(name: string, values: Values): Tensor {
  if (values instanceof Uint32Array) return state(name, [values.length], "u32", () => values);
  const rows = isMatrix(values) ? values : [values];
  const width = rows[0].length;
  return state(name, isMatrix(values) ? [rows.length, width] : [width], "f32", () => {
    const dense = new Float32Array(rows.length * width);
    for (const [index, row] of rows.entries()) dense.set(row, index * width);
    return padRows(dense, width);
  });
}
