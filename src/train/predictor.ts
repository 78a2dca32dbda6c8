import type { Batch } from "../data/batch.ts";
import { fuseAdditions } from "../graph/fuse.ts";
import type { Primitives } from "../graph/primitives.ts";
import type { Io } from "../graph/program.ts";

import { unpadRows, widthOf } from "../graph/tensor.ts";
import { output, trace } from "../graph/trace.ts";

import type { Replay, Workspace } from "../graph/workspace.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { CommonConfig } from "../models/family.ts";
import { Stage, wholeBatchShape } from "./stages.ts";

/** The forward pass alone, on a rank that holds the whole model. It keeps a program for each shape of batch. */
export class Predictor {
  private readonly model: Stage;
  private readonly programs = new Map<string, { replay: Replay; width: number }>();

  constructor(
    config: CommonConfig,
    primitives: Primitives,
    private readonly workspace: Workspace,
    private readonly tuning: Tuning,
  ) {
    this.model = new Stage(config, primitives);
  }

  /** [sequences · length, the model's output width] */
  async predict({ fields, rowFields }: Batch, sequences: number, length: number): Promise<Float32Array> {
    const key = `${sequences} ${length}`;
    const program = this.programs.get(key) ?? this.load(sequences, length);
    this.programs.set(key, program);
    const io: Io = { inputs: { ...fields, ...rowFields }, outputs: {} };
    await program.replay(io);
    return unpadRows(new Float32Array(io.outputs.prediction), program.width);
  }

  private load(sequences: number, length: number): { replay: Replay; width: number } {
    let width = 0;
    const program = trace(this.tuning, () => {
      const { activations } = this.model.body(wholeBatchShape(sequences, length));
      const [prediction] = this.model.output?.predict(activations) ?? [];
      width = widthOf(prediction);
      output({ prediction });
    });
    return { replay: this.workspace.load(fuseAdditions([program]))[0], width };
  }
}
