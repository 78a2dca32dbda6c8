import type { Batch } from "../../data/batch.ts";
import { didYouMean, InputError } from "../../errors.ts";
import { taskOf } from "../../families.ts";
import { Operands } from "../../graph/operands.ts";
import { fuseAdditions } from "../../graph/passes/fuse.ts";
import { pruned } from "../../graph/passes/prune.ts";
import type { Primitives } from "../../graph/primitives.ts";
import { type Io, type Program, readsOf } from "../../graph/program.ts";
import { type Tensor, unpadRows, widthOf } from "../../graph/tensor.ts";
import { output, trace } from "../../graph/trace.ts";
import type { Replay, Workspace } from "../../graph/workspace.ts";
import type { Tuning } from "../../kernels/tuning.ts";
import type { BatchShape, CommonConfig, ModelHead } from "../../models/architecture.ts";
import type { PredictionPass } from "../../tasks/task.ts";
import { range, roundUp, sum } from "../../util/math.ts";
import { mapValues } from "../../util/objects.ts";
import { Blocks, wholeBatchShape } from "../blocks.ts";

/** A model's outputs by name. The values of each are in row-major order, and its first dimension counts the samples. */
export type Predictions = Record<string, { shape: number[]; values: Float32Array }>;

interface OutputProgram {
  replay: Replay;
  tensors: Record<string, Tensor>;
  uploads: string[];
}

/**
 * Runs one forward pass with no KV cache, on a rank that holds the whole model. Denoising an image, filling in masks and
 * `predict` need no more. Programs have fixed shapes, so it keeps one for each shape of batch.
 */
export class Predictor {
  private readonly model: Blocks;
  private readonly programs = new Map<string, { replay: Replay; read: ReadPrediction }>();
  private readonly outputPrograms = new Map<string, OutputProgram>();

  constructor(
    private readonly config: CommonConfig,
    primitives: Primitives,
    private readonly workspace: Workspace,
    private readonly tuning: Tuning,
  ) {
    this.model = new Blocks(config, primitives);
  }

  /** Returns the head's predictions, [sequences · length, the model's output width]. */
  async predict(
    { fields, rowFields }: Batch,
    sequences: number,
    length: number,
    sideLength = 0,
  ): Promise<Float32Array> {
    const key = `${sequences} ${length} ${sideLength}`;
    const program = this.programs.get(key) ?? this.load(wholeBatchShape(sequences, length, { sideLength }));
    this.programs.set(key, program);
    const io: Io = { inputs: { ...fields, ...rowFields }, outputs: {} };
    await program.replay(io);
    return program.read(io);
  }

  /** The task's outputs of these `names`, or else its usual ones, for one pass. */
  async outputs(pass: PredictionPass, names?: readonly string[]): Promise<Predictions> {
    const { batch, sequences, length, sideLength } = pass;
    const key = JSON.stringify([sequences, length, sideLength, names]);
    const program =
      this.outputPrograms.get(key) ?? this.loadOutputs(wholeBatchShape(sequences, length, { sideLength }), names);
    this.outputPrograms.set(key, program);
    const io: Io = { inputs: { ...batch.fields, ...batch.rowFields }, outputs: {} };
    const missing = program.uploads.find((name) => !(name in io.inputs));
    if (missing) throw new InputError(`The batch lacks ${missing}, which the model reads.`);
    await program.replay(io);
    return mapValues(program.tensors, (tensor, name) => ({
      shape: [...tensor.shape],
      values: unpadRows(new Float32Array(io.outputs[name]), widthOf(tensor)),
    }));
  }

  private loadOutputs(shape: BatchShape, names?: readonly string[]): OutputProgram {
    const { config, model } = this;
    const { inputs, prediction } = taskOf(config);
    const tensors: Record<string, Tensor> = {};
    const traced = trace(this.tuning, () => {
      const batch = inputs(config, shape);
      const { byName = {}, usual = [] } =
        prediction?.outputs(model.head as ModelHead, model.stages(batch), batch, config) ?? {};
      for (const name of names ?? usual) {
        const known = Object.keys(byName);
        if (!known.includes(name))
          throw new InputError(`The model has no output "${name}". ${didYouMean(name, known)}`);
        tensors[name] = byName[name]();
        const wanted = `"${name}" to have the batch's ${shape.sequences} samples as its first dimension`;
        new Operands("predict").require(tensors[name].shape[0] === shape.sequences, wanted, tensors[name]);
      }
      output(tensors);
    });
    const [optimized] = fuseAdditions(pruned([traced]));
    // An input that these outputs do not depend on, such as a label, need not be given.
    const read = new Set(optimized.flatMap(readsOf).map(({ storage }) => storage));
    const program = optimized.filter((one) => one.kind !== "upload" || read.has(one.writes[0].storage));
    const uploads = program.flatMap((one) => (one.kind === "upload" ? one.name : []));
    return { replay: this.workspace.load([program])[0], tensors, uploads };
  }

  private load(shape: BatchShape): { replay: Replay; read: ReadPrediction } {
    const { program, read } = tracePrediction(this.model, shape, this.tuning);
    return { replay: this.workspace.load([program])[0], read };
  }
}

/** After a replay, joins the prediction's blocks of columns into whole rows, without the GPU's padding of each row. */
type ReadPrediction = (io: Io) => Float32Array;

function tracePrediction(model: Blocks, shape: BatchShape, tuning: Tuning): { program: Program; read: ReadPrediction } {
  let widths: number[] = [];
  const traced = trace(tuning, () => {
    const blocks = model.head?.predict(model.body(shape)) ?? [];
    widths = blocks.map(widthOf);
    output(Object.fromEntries(blocks.entries()));
  });
  const [rows, width] = [shape.sequences * shape.length, sum(widths)];
  const read: ReadPrediction = ({ outputs }) => {
    const joined = new Float32Array(rows * width);
    for (const [block, count] of widths.entries()) {
      const [values, first] = [new Float32Array(outputs[block]), sum(widths.slice(0, block))];
      for (const row of range(rows))
        joined.set(values.subarray(row * roundUp(count, 4)).subarray(0, count), row * width + first);
    }
    return joined;
  };
  return { program: fuseAdditions(pruned([traced]))[0], read };
}
