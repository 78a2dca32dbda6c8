/** Our side, with the default kernels for the class of adapter. */
import { type Batch, firstVisits } from "../../src/data/batch.ts";
import type { Gpu } from "../../src/gpu/gpu.ts";
import { attendTo, attentionGradients, Mask, outputGradient } from "../../src/graph/ops/attention.ts";
import { matmul } from "../../src/graph/ops/linear.ts";
import type { Io } from "../../src/graph/program.ts";
import { padRows, state, type Tensor, unpadRows, view, widthOf } from "../../src/graph/tensor.ts";
import { empty, output, trace } from "../../src/graph/trace.ts";
import { Workspace } from "../../src/graph/workspace.ts";
import { MemoryStore } from "../../src/io/store/memory-store.ts";
import { tuningFor } from "../../src/kernels/tuning.ts";
import * as nn from "../../src/nn.ts";
import { gather, scatter } from "../../src/train/checkpoint/whole-tensors.ts";
import { Cluster } from "../../src/train/cluster/cluster.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { range } from "../../src/util/math.ts";
import { type Contender, elapsed, type Results, type Runner } from "./contender.ts";
import type { AttentionTask, ClassifierTask, HostTensor, MatmulTask, StepTask } from "./tasks.ts";

export function shardlab(gpu: Gpu): Contender {
  return {
    steps: (task) => ({ "whole step": () => stepRunner(task) }),
    classifier: (task) => ({ "whole step": () => classifierRunner(task) }),
    matmul: (task) => ({ matmul: () => matmulRunner(gpu, task) }),
    attention: (task) => ({ flash: () => attentionRunner(gpu, task) }),
  };
}

/** The model is written in shardlab/nn, as a user would write it. */
async function classifierRunner({ pixels, labels, inputs }: ClassifierTask): Promise<Runner> {
  const [[units, features], [classes]] = [inputs["hidden.weight"].shape, inputs["output.bias"].shape];
  const mlp: nn.Block = (scope) => {
    const hidden = nn.linear(scope.at("hidden"), features, units);
    const output = nn.linear(scope.at("output"), units, classes);
    return ({ pixels }) => ({ logits: output(nn.relu(hidden(pixels))) });
  };
  nn.defineModel({
    name: "classifier",
    inputs: { pixels: nn.floats([features]), label: nn.integers(classes) },
    blocks: [mlp],
    loss: ({ logits, label }) => nn.crossEntropy(logits, label),
    data: () => ({ train: { pixels: pixels.values, label: labels } }),
  });
  const asked = { model: { type: "classifier" }, data: { globalBatch: labels.length, split: "100" } };
  const { recipe, data } = await prepareRun(new MemoryStore(), asked, {});
  return stepRunner({ recipe, batch: await data.train.batch(firstVisits(labels.length)), inputs });
}

async function stepRunner({
  recipe,
  batch,
  inputs,
}: Pick<StepTask, "recipe" | "inputs"> & { batch: Batch }): Promise<Runner> {
  const cluster = await Cluster.open({ recipe, trains: true });
  await scatter(cluster, "weights", { read: async (name) => inputs[name].values });
  return {
    // A rate of zero does all the optimizer's work, yet leaves every contender with the same weights.
    time: (repetitions) =>
      elapsed(() => cluster.steps((rank) => rank.train(range(repetitions).map(() => ({ batch, lr: 0 }))))),
    async results() {
      const [{ totals }] = await cluster.steps((rank) => rank.gradients(batch));
      const gradients = await Array.fromAsync(gather(cluster, "gradients"));
      return {
        loss: Float32Array.of(totals.loss[0] / batch.targetCount),
        ...Object.fromEntries(cluster.specs.map(({ name }, index) => [name, gradients[index]])),
      };
    },
    close: () => cluster.close(),
  };
}

function matmulRunner(gpu: Gpu, { spec, inputs }: MatmulTask): Runner {
  return programRunner(gpu, () => {
    const c = empty("c", [spec.m, spec.n]);
    matmul(spec, resident("a", inputs.a), resident("b", inputs.b), c);
    return { c };
  });
}

function attentionRunner(gpu: Gpu, { inputs: { q, k, v, dOut } }: AttentionTask): Runner {
  const [length, heads, headDim] = q.shape;
  const width = heads * headDim;
  // Each row holds a token's keys and then its values.
  const row = (values: Float32Array, index: number) => [...values.subarray(index * width, (index + 1) * width)];
  const kv = Float32Array.from(range(length).flatMap((token) => [...row(k.values, token), ...row(v.values, token)]));
  const half = (values: Float32Array, which: number) =>
    Float32Array.from(range(length).flatMap((token) => row(values, 2 * token + which)));

  const runner = programRunner(gpu, () => {
    const mask = new Mask(1, true, {
      segments: state("segments", [length], "u32", () => new Uint32Array(length).fill(1)),
      positions: state("positions", [length], "u32", () => Uint32Array.from(range(length))),
    });
    const inputs = {
      q: resident("q", q),
      kv: resident("kv", { shape: [length, 2 * width], values: kv }),
      mask,
      headDim,
      scale: headDim ** -0.5,
    };
    const attended = attendTo(inputs);
    return { out: attended.out, ...attentionGradients(inputs, outputGradient(attended, resident("dOut", dOut))) };
  });
  return {
    ...runner,
    async results() {
      const { out, dQ, dKv } = await runner.results();
      return { out, dQ, dK: half(dKv, 0), dV: half(dKv, 1) };
    },
  };
}

function programRunner(gpu: Gpu, build: () => Record<string, Tensor>): Runner {
  const tuning = tuningFor(gpu.adapter);
  const tensors: Record<string, Tensor> = {};
  const workspace = new Workspace(gpu);
  const [work, wait, readback] = workspace.load([
    trace(tuning, () => Object.assign(tensors, build())),
    trace(tuning, () => output({ corner: view(Object.values(tensors)[0], [4]) })),
    trace(tuning, () => output(tensors)),
  ]);
  return {
    time: (repetitions) =>
      elapsed(async () => {
        for (let count = 0; count < repetitions; count++) await work();
        await wait();
      }),
    async results() {
      const io: Io = { inputs: {}, outputs: {} };
      await readback(io);
      const results: Results = {};
      for (const [name, tensor] of Object.entries(tensors)) {
        results[name] = unpadRows(new Float32Array(io.outputs[name]), widthOf(tensor));
      }
      return results;
    },
    close: () => workspace.dispose(),
  };
}

function resident(name: string, { shape: [rows], values }: HostTensor): Tensor {
  const width = values.length / rows;
  return state(name, [rows, width], "f32", () => padRows(values, width));
}
