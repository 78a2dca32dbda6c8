import { defaultDevice, init, jit, nn, numpy as np, tree, vjp } from "@jax-js/jax";
import { type Contender, type Forms, mapValues, type Results, type Runner } from "../contender.ts";
import manifest from "../package.json" with { type: "json" };
import type { HostTensor, StepTask } from "../tasks.ts";
import { classifierRunner } from "./classifier.ts";
import { decoderRunner } from "./decoder.ts";
import { canScatter } from "./rows.ts";
import { type Arrays, jaxRunner } from "./runner.ts";

export async function start(): Promise<Contender> {
  if (!(await init("webgpu")).includes("webgpu")) throw new Error("It found no WebGPU adapter.");
  defaultDevice("webgpu");
  return {
    version: manifest.dependencies["@jax-js/jax"],
    caveat: canScatter() ? undefined : "its scatter shader does not compile here, so its lookups are one-hot matmuls",
    steps,
    classifier: (task) => ({
      "weights [out, in]": () => classifierRunner(task, "[out, in]"),
      "weights [in, out]": () => classifierRunner(task, "[in, out]"),
    }),
    matmul: ({ spec: { layout }, inputs }) => ({
      // A transpose is a view, which jit folds into the matmul's indexing.
      matmul: () =>
        runner(inputs, ({ a, b }) => ({
          c: np.matmul(layout === "tn" ? a.transpose() : a, layout === "nt" ? b.transpose() : b),
        })),
    }),
    attention: ({ inputs }) => ({ dotProductAttention: () => runner(inputs, attention) }),
  };
}

function steps(task: StepTask): Forms {
  if (task.recipe.model.type === "llama") return { gradient: () => decoderRunner(task) };
  return {
    "dense experts": () => decoderRunner(task, "dense"),
    "sorted experts": () => decoderRunner(task, "sorted"),
  };
}

function attention({ q, k, v, dOut }: Arrays): Arrays {
  const attend = (q: np.Array, k: np.Array, v: np.Array) => nn.dotProductAttention(q, k, v, { isCausal: true });
  const [out, backward] = vjp(attend, [q, k, v]);
  const [dQ, dK, dV] = backward(dOut);
  backward.dispose();
  return { out, dQ, dK, dV };
}

function runner(tensors: Record<string, HostTensor>, compute: (inputs: Arrays) => Arrays): Runner {
  const inputs = mapValues(tensors, ({ shape, values }) => np.array(Float32Array.from(values), { shape }));
  const jitted = jit(compute);
  return jaxRunner({
    call: () => jitted(tree.ref(inputs)),
    async download(outputs) {
      const results: Results = {};
      for (const [name, array] of Object.entries(outputs)) results[name] = Float32Array.from(await array.ref.data());
      return results;
    },
    dispose() {
      tree.dispose(inputs);
      jitted.dispose();
    },
  });
}
