/** The classifier's forward and backward pass in jax-js. */
import { jit, nn, numpy as np, tree, valueAndGrad } from "@jax-js/jax";
import { mapValues, type Results, type Runner } from "../contender.ts";
import type { ClassifierTask } from "../tasks.ts";
import { type Arrays, jaxRunner } from "./runner.ts";

/** A matrix may be stored as PyTorch stores it, or as JAX's libraries do. */
export async function classifierRunner(task: ClassifierTask, stored: "[out, in]" | "[in, out]"): Promise<Runner> {
  const flip = (array: np.Array): np.Array => (stored === "[in, out]" ? array.transpose() : array);
  const weights: Arrays = {};
  for (const [name, { shape, values }] of Object.entries(task.inputs)) {
    const laidOut = flip(np.array(Float32Array.from(values), { shape }));
    weights[name] = np.array(Float32Array.from(await laidOut.ref.data()), { shape: laidOut.shape });
    laidOut.dispose();
  }
  const batch = {
    pixels: np.array(Float32Array.from(task.pixels.values), { shape: task.pixels.shape }),
    labels: np.array(Int32Array.from(task.labels), { dtype: np.int32 }),
  };
  const [samples, classes] = [task.labels.length, task.inputs["output.bias"].shape[0]];
  const lossOf = (all: Arrays, { pixels, labels }: Arrays): np.Array => {
    const linear = (name: string, x: np.Array): np.Array =>
      np.matmul(x, flip(all[`${name}.weight`]).transpose()).add(all[`${name}.bias`]);
    const logits = linear("output", nn.relu(linear("hidden", pixels)));
    return nn.logSoftmax(logits).mul(nn.oneHot(labels, classes)).sum().div(-samples);
  };
  const lossAndGradients = jit(valueAndGrad(lossOf));
  return jaxRunner({
    call() {
      const [loss, gradients] = lossAndGradients(tree.ref(weights), tree.ref(batch));
      return { loss, ...gradients };
    },
    async download(outputs) {
      const results: Results = {};
      for (const [name, array] of Object.entries(mapValues(outputs, (output) => flip(output.ref)))) {
        results[name] = Float32Array.from(await array.data());
      }
      return results;
    },
    dispose() {
      tree.dispose([weights, batch]);
      lossAndGradients.dispose();
    },
  });
}
