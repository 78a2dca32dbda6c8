/**
 * `shardlab/extend`, all that a plugin may import. Everything here is a promise, so it is small. See docs/extending.md.
 */

export { decoderInput, decoderLayer, decoderOutput, residualStd } from "./extend/decoder-parts.ts";
export { defineFamily, field } from "./extend/family.ts";
export { defineMatmul } from "./extend/matmul.ts";
export { checkGradient, columnSums, defineOp, emptyLike, launch } from "./extend/op.ts";
export { defineRecipe } from "./extend/recipe.ts";
export { add } from "./graph/autodiff.ts";
export { gelu, swiglu } from "./graph/ops/activation.ts";
export { rope } from "./graph/ops/rope.ts";
export type { Scope } from "./graph/scope.ts";
export { quadsOf, rowsOf, type Tensor, widthOf } from "./graph/tensor.ts";
export { type Kernel, oneThreadEach, oneWorkgroupEach, quadsIn, unroll } from "./kernels/kernel.ts";
export type { DecoderConfig } from "./models/decoder/config.ts";
export type { TokenBatch } from "./models/decoder/decoder.ts";
export { gatedMlp, rmsNormAt } from "./models/transformer.ts";
