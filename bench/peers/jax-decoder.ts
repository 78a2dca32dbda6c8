/** A Llama or Mixtral forward and backward pass on jax-js's WebGPU backend, for Deno and browsers alike. */
import { defaultDevice, init, jit, numpy as np, tree, valueAndGrad } from "@jax-js/jax";
import { type DecoderConfig, decoderLoss, type Inputs, type Weights } from "./jax-model.ts";
import { downloadTensor, uploadWeights } from "./jax-weights.ts";

export type { DecoderConfig };

export interface DecoderBatch {
  tokens: Uint32Array;
  /** The token that each position should predict. An id outside the vocabulary means that it has no target. */
  targets: Uint32Array;
  sequences: number;
  length: number;
}

export interface JaxDecoder {
  /** Computes the loss and every gradient, and resolves to the loss once the device has finished. The first call compiles. */
  step(): Promise<number>;
  /** From the latest step, in Hugging Face's layout. */
  gradient(name: string): Promise<Float32Array>;
  dispose(): void;
}

/** `tensors` has Hugging Face's on-disk names and layouts. */
export async function jaxDecoder(
  config: DecoderConfig,
  tensors: Map<string, Float32Array>,
  batch: DecoderBatch,
): Promise<JaxDecoder> {
  if (!(await init("webgpu")).includes("webgpu")) throw new Error("jax-js found no WebGPU adapter.");
  defaultDevice("webgpu");

  const weights = uploadWeights(config, tensors);
  const inputs = uploadInputs(config, batch);
  const lossAndGradients = jit(
    valueAndGrad((weights: Weights, inputs: Inputs) => decoderLoss(config, weights, inputs)),
  );
  let gradients: Weights | undefined;

  return {
    async step() {
      tree.dispose(gradients);
      const [loss, latest] = lossAndGradients(tree.ref(weights), tree.ref(inputs));
      gradients = latest;
      // Reading one output submits the whole jitted program and queues the copy behind it. `blockUntilReady` on the
      // gradients would add a readback for each of them.
      return (await loss.data())[0];
    },
    async gradient(name) {
      if (!gradients) throw new Error("There is no gradient before the first step.");
      return await downloadTensor(gradients, name);
    },
    dispose() {
      tree.dispose([weights, inputs]);
      tree.dispose(gradients);
      lossAndGradients.dispose();
    },
  };
}

function uploadInputs(
  { headDim, ropeTheta }: DecoderConfig,
  { tokens, targets, sequences, length }: DecoderBatch,
): Inputs {
  const pairs = headDim / 2;
  const angles = Array.from(
    { length: length * pairs },
    (_, index) => Math.floor(index / pairs) / ropeTheta ** ((index % pairs) / pairs),
  );
  return {
    tokens: np.array(Int32Array.from(tokens), { shape: [sequences, length], dtype: np.int32 }),
    targets: np.array(Uint32Array.from(targets), { shape: [sequences * length, 1], dtype: np.uint32 }),
    cos: np.array(Float32Array.from(angles, Math.cos), { shape: [length, 1, pairs] }),
    sin: np.array(Float32Array.from(angles, Math.sin), { shape: [length, 1, pairs] }),
  };
}
