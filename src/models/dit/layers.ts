/**
 * A DiT's layers, which are conditioned by adaptive layer norm (adaLN-Zero). An ordinary norm learns one gain and one
 * bias. Here a projection of each sample's noise level gives them, and also a gate for the branch's output:
 *
 *   shift, scale, gate = linear(condition)                each [samples, hidden]
 *   x = x + gate · branch(norm(x) · (1 + scale) + shift)
 *
 * So one network can behave differently at each noise level. The Zero says that the projection starts at zero, which
 * closes the gates, so a gated branch adds nothing at first.
 */
import { Modulation } from "../../graph/ops/modulation.ts";
import { type Adaptation, adaptiveLayerNorm, rmsNorm } from "../../graph/ops/norm.ts";
import type { Scope } from "../../graph/scope.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { add } from "../../nn/elementwise.ts";
import { dropout } from "../../nn/layers.ts";
import type { Activations, Layer } from "../architecture.ts";
import type { ClipBatch } from "./batch.ts";
import { type Branch, crossAttention, feedForward, selfAttention } from "./blocks.ts";
import type { DitConfig } from "./config.ts";

/** Applies the formula above to `branch`, with the shift, scale and gate that have this `name`. */
type ModulatedBranch = (x: Tensor, name: string, branch: Branch) => Tensor;

const NORM_EPS = 1e-5;

export function ditLayer(root: Scope, config: DitConfig, index: number): Layer<ClipBatch> {
  return (config.variant === "llama" ? llamaLayer : plainLayer)(root.at("layers").at(index), config);
}

/** The plain DiT modulates all three branches, and its LayerNorm has no weights of its own. */
function plainLayer(scope: Scope, config: DitConfig): Layer<ClipBatch> {
  const norm = (x: Tensor, adaptation: Adaptation): Tensor => adaptiveLayerNorm(x, NORM_EPS, adaptation);
  const modulationOf = adaLnZero(scope, config, ["self_attn", "cross_attn", "mlp"], norm);
  const attend = selfAttention(scope.at("self_attn"), config);
  const readText = crossAttention(scope.at("cross_attn"), config);
  const mlp = feedForward(scope, config);
  return (activations, batch) => {
    const modulated = modulationOf(activations, batch);
    const attended = modulated(activations.hidden, "self_attn", attend);
    const informed = modulated(attended, "cross_attn", readText);
    return { ...activations, hidden: modulated(informed, "mlp", mlp) };
  };
}

/** DiT-Llama adds the positions again in each layer, and its cross-attention has neither a norm nor a gate. */
function llamaLayer(scope: Scope, config: DitConfig): Layer<ClipBatch> {
  const gain = scope.at("norm").vector("weight", config.hidden, 1);
  const norm = (x: Tensor, adaptation: Adaptation): Tensor => rmsNorm(x, gain, NORM_EPS, adaptation);
  const modulationOf = adaLnZero(scope, config, ["self_attn", "mlp"], norm);
  const attend = selfAttention(scope.at("self_attn"), config);
  const readText = crossAttention(scope.at("cross_attn"), config);
  const mlp = feedForward(scope, config);
  return (activations, batch) => {
    const { hidden, positions, text } = activations;
    const modulated = modulationOf(activations, batch);
    const attended = modulated(add(hidden, positions), "self_attn", attend);
    const informed = add(attended, readText(attended, batch, text));
    return { ...activations, hidden: modulated(informed, "mlp", mlp) };
  };
}

/** Declares the one projection that gives the shifts, scales and gates of all a layer's `branches`. */
function adaLnZero(
  layer: Scope,
  { hidden, dropout: rate = 0 }: DitConfig,
  branches: readonly string[],
  norm: (x: Tensor, adaptation: Adaptation) => Tensor,
): (activations: Activations, batch: ClipBatch) => ModulatedBranch {
  const names = branches.flatMap((branch) => ["shift", "scale", "gate"].map((part) => `${branch}_${part}`));
  const to = Object.fromEntries(names.map((name) => [name, hidden]));
  const project = layer.at("modulation").linear({ from: hidden, to, std: 0 });
  const drop = dropout(layer, rate);
  return ({ condition, text }, batch) => {
    const modulation = new Modulation(project(condition), names, batch.members, hidden);
    return (x, name, branch) => {
      const normed = norm(x, { modulation, shift: `${name}_shift`, scale: `${name}_scale` });
      return modulation.addGated(x, drop(branch(normed, batch, text)), `${name}_gate`);
    };
  };
}
