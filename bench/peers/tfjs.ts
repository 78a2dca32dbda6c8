import * as tf from "@tensorflow/tfjs";
import "@tensorflow/tfjs-backend-webgpu";
import { type Contender, elapsed, type Forms, mapValues, type Results, type Runner } from "./contender.ts";
import type { AttentionTask, HostTensor, MatmulTask } from "./tasks.ts";

type Tensors = Record<string, tf.Tensor>;

export async function start(): Promise<Contender> {
  tf.enableProdMode();
  // Otherwise it would compute small tensors on the CPU.
  tf.env().set("WEBGPU_CPU_FORWARD", false);
  if (!(await tf.setBackend("webgpu"))) throw new Error("Its WebGPU backend failed to initialise.");
  return {
    version: tf.version_core,
    steps: () => "no steps, since this comparison has no Llama or Mixtral written in it",
    matmul,
    attention: (task) => ({ "matMul and softmax": () => attentionRunner(task) }),
  };
}

function matmul({ spec: { layout }, inputs }: MatmulTask): Forms {
  const [flipA, flipB] = [layout === "tn", layout === "nt"];
  const direct = () => runner(upload(inputs), ({ a, b }) => ({ c: tf.matMul(a, b, flipA, flipB) }));
  if (layout === "nn") return { matMul: direct };
  return {
    "matMul's flags": direct,
    "transpose, then matMul": () =>
      runner(upload(inputs), ({ a, b }) => ({
        c: tf.matMul(flipA ? tf.transpose(a) : a, flipB ? tf.transpose(b) : b),
      })),
  };
}

/** It has no attention op. Its matmul wants the heads first, so they are moved there and back outside the timing. */
function attentionRunner({ inputs }: AttentionTask): Runner {
  const [length, , headDim] = inputs.q.shape;
  const swapHeads = (tensor: tf.Tensor) => tf.transpose(tensor, [1, 0, 2]);
  const resident = tf.tidy(() => ({
    ...mapValues(upload(inputs), swapHeads),
    mask: tf.tensor(
      Float32Array.from({ length: length ** 2 }, (_, at) => (at % length > at / length ? -1e30 : 0)),
      [length, length],
    ),
    scale: tf.scalar(headDim ** -0.5),
  }));
  const compute = ({ q, k, v, dOut, mask, scale }: Tensors): Tensors => {
    const attend = (q: tf.Tensor, k: tf.Tensor, v: tf.Tensor) =>
      tf.matMul(tf.softmax(tf.add(tf.matMul(tf.mul(q, scale), k, false, true), mask)), v);
    const { value, grads } = tf.valueAndGrads(attend)([q, k, v], dOut);
    return { out: value, dQ: grads[0], dK: grads[1], dV: grads[2] };
  };
  return runner(resident, compute, swapHeads);
}

function upload(tensors: Record<string, HostTensor>): Tensors {
  return mapValues(tensors, ({ shape, values }) => tf.tensor(values, shape));
}

function runner(
  inputs: Tensors,
  compute: (inputs: Tensors) => Tensors,
  toCommonLayout: (output: tf.Tensor) => tf.Tensor = tf.clone,
): Runner {
  let latest: Tensors = {};
  return {
    time: (repetitions) =>
      elapsed(async () => {
        for (let count = 0; count < repetitions; count++) {
          tf.dispose(latest);
          latest = tf.tidy(() => compute(inputs));
        }
        await read(() => tf.slice(tf.reshape(Object.values(latest)[0], [-1]), 0, 1));
      }),
    async results() {
      const results: Results = {};
      for (const [name, tensor] of Object.entries(latest)) results[name] = await read(() => toCommonLayout(tensor));
      return results;
    },
    close: () => tf.dispose([inputs, latest]),
  };
}

async function read(make: () => tf.Tensor): Promise<Float32Array> {
  const tensor = tf.tidy(make);
  return await tensor.data<"float32">().finally(() => tensor.dispose());
}
