/**
 * Load balancing with no auxiliary loss, as in DeepSeek-V3. A balance loss pulls the model away from what it is meant
 * to learn. Here each expert has a bias instead, which counts only when tokens choose their experts. After each step, the
 * bias of an expert that had more than its share goes down by a fixed amount, and that of one with less goes up.
 *
 * The backward pass leaves each expert's excess load where the bias's gradient would be (see models/deepseek-v3/router.ts). So the
 * loads are summed over micro-batches and ranks as any gradient is. They are whole numbers, so those sums are exact, and
 * the bias is the same under every layout.
 *
 * Wang et al. 2024, "Auxiliary-Loss-Free Load Balancing Strategy for Mixture-of-Experts", arXiv:2408.15664.
 */
import type { Tensor } from "../graph/tensor.ts";
import { type ClipState, type OwnedPart, updateElementwise } from "./optimizer.ts";

const code = /* wgsl */ `
  fn update(quad: u32, excess_load: vec4f, lr: f32) {
    store_weights(quad, load_weights(quad) - params.rate * sign(excess_load));
  }`;

export function updateRouterBiases(parts: readonly OwnedPart[], clip: ClipState, lr: Tensor): void {
  for (const part of parts) {
    if (part.balanceRate === undefined) continue;
    const rule = { name: "router-bias", scalars: { rate: part.balanceRate }, code, flops: 2 };
    updateElementwise(part, [], { ...clip, lr }, rule);
  }
}
