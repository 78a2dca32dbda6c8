import type { TensorSource } from "../../io/tensors/safetensors.ts";
import { EXPERT_NAMES } from "./experts.ts";

/**
 * Version 5 of transformers can save all the experts of a layer in two fused tensors. This view presents each expert's
 * matrices on their own, as version 4 saves them and as our model names them.
 */
export function unfuseExperts(source: TensorSource, [gate, up, down] = EXPERT_NAMES): TensorSource {
  // The projections that each fused tensor holds. Its shape is [experts, projections · rows, columns].
  const fused: Record<string, string[]> = { gate_up_proj: [gate, up], down_proj: [down] };
  const parts = new Map<string, { stored: string; shape: readonly number[]; index: number }>();
  for (const [stored, shape] of source.shapes) {
    const [, prefix, suffix] = /^(.*\.experts)\.(gate_up_proj|down_proj)$/.exec(stored) ?? [];
    if (!prefix || shape.length !== 3) {
      parts.set(stored, { stored, shape, index: 0 });
      continue;
    }
    const projections = fused[suffix];
    for (let index = 0; index < shape[0] * projections.length; index++) {
      const part = `${prefix}.${Math.floor(index / projections.length)}.${projections[index % projections.length]}.weight`;
      parts.set(part, { stored, shape: [shape[1] / projections.length, shape[2]], index });
    }
  }
  // Parts are read in order, so remembering the last tensor saves reading it again for each expert.
  let last: { stored: string; values: Promise<Float32Array> } | undefined;
  return {
    path: source.path,
    shapes: new Map([...parts].map(([name, { shape }]) => [name, shape])),
    async read(name) {
      const part = parts.get(name);
      if (!part) return source.read(name);
      if (last?.stored !== part.stored) last = { stored: part.stored, values: source.read(part.stored) };
      const size = part.shape.reduce((product, length) => product * length, 1);
      return (await last.values).subarray(part.index * size, (part.index + 1) * size);
    },
  };
}
