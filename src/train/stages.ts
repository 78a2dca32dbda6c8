import type { Primitives } from "../graph/primitives.ts";
import { Scope } from "../graph/scope.ts";
import { labelled } from "../graph/trace.ts";
import { range } from "../kernels/kernel.ts";
import type { Activations, BatchShape, CommonConfig, OutputStage } from "../models/family.ts";
import { familyOf } from "../models/registry.ts";

export interface BuiltModel {
  /** Traces the upload of a batch, the input stage and the layers. */
  body(shape: BatchShape): { activations: Activations; batch: unknown };
  output: OutputStage<unknown>;
}

/** Declares all of a model's weights, through `primitives`. */
export function buildModel(config: CommonConfig, primitives: Primitives): BuiltModel {
  const family = familyOf(config.type);
  const scope = new Scope(primitives);
  const input = family.input(scope, config);
  const layers = range(config.layers).map((index) => family.layer(scope, config, index));
  return {
    body(shape) {
      const batch = family.batch(config, shape);
      let activations = labelled("the input", () => input(batch));
      for (const [index, layer] of layers.entries()) {
        activations = labelled(`layer ${index}`, () => layer(activations, batch));
      }
      return { activations, batch };
    },
    output: family.output(scope, config),
  };
}
