/**
 * Attention on fp8 operands. Queries, keys and values are stored as E4M3 under one scale, and the output's gradient as
 * E5M2 under another (see fp8/kernel.ts). Their buffers are then called `scaled_q` and so on, and this file defines
 * `load_q` and its kin to undo the scale. So no variant has any code for fp8.
 *
 * NVIDIA's kernels also round the probabilities and their gradient, because tensor cores need both operands in fp8.
 * Here those are never stored, and all arithmetic is f32, so they keep their precision.
 */
import { SCALER } from "../fp8/kernel.ts";
import type { Kernel } from "../kernel.ts";
import type { AttentionSpec, FlashKernel } from "./spec.ts";

/** The scaler that each operand was stored under. */
const SCALER_OF = { q: "qkv_scaler", kv: "qkv_scaler", d_out: "d_out_scaler" } as const;

type Operand = keyof typeof SCALER_OF;
export type OperandBuffer<Name extends Operand> = Name | `scaled_${Name}` | (typeof SCALER_OF)[Name];

/** The buffers through which a kernel reads these operands. The operands come first, and then any scalers. */
export function operandBuffers<Name extends Operand>(
  isScaled: boolean | undefined,
  ...names: Name[]
): Kernel<OperandBuffer<Name>>["buffers"] {
  const operands = names.map((name) => [isScaled ? `scaled_${name}` : name, "read quads"]);
  const scalers = isScaled ? names.map((name) => [SCALER_OF[name], "read floats"]) : [];
  return Object.fromEntries([...operands, ...scalers]);
}

/** The WGSL that defines the loads of these operands, and the `prologue` that it needs. */
export function unscaling(names: readonly Operand[]): { prologue: string; loads: string } {
  const each = (line: (name: Operand) => string): string => names.map(line).join("\n");
  return {
    prologue: each((name) => `unscale_${name} = 1 / load_${SCALER_OF[name]}(${SCALER.scale});`),
    loads: each(
      (name) => /* wgsl */ `
        var<private> unscale_${name} = 1.0;
        fn load_${name}(index: u32) -> vec4f { return unscale_${name} * load_scaled_${name}(index); }`,
    ),
  };
}

export function scaledOperandsOf(kernel: FlashKernel, { isScaled }: AttentionSpec): Operand[] {
  if (!isScaled) return [];
  return kernel === "forward" ? ["q", "kv"] : ["q", "kv", "d_out"];
}
