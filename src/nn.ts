/**
 * `shardlab/nn`: the ops, layers and losses for a model of your own, under PyTorch's names. Everything here is a
 * promise, so it is small. See docs/nn.md.
 */

export { field } from "./extend/family.ts";
export { floats, integers } from "./extend/inputs.ts";
export { defineLoss } from "./extend/loss.ts";
export { type Block, defineModel } from "./extend/model.ts";
export type { Scope } from "./graph/scope.ts";
export type { Tensor, Weight as Parameter } from "./graph/tensor.ts";
export { attention } from "./nn/attention.ts";
export {
  abs,
  add,
  cos,
  detach,
  div,
  eq,
  exp,
  gelu,
  gt,
  log,
  logSigmoid,
  lt,
  maximum,
  minimum,
  mul,
  neg,
  pow,
  relu,
  rsqrt,
  sigmoid,
  silu,
  sin,
  sqrt,
  sub,
  tanh,
  where,
} from "./nn/elementwise.ts";
export { dropout, embedding, layerNorm, linear, parameter, rmsNorm } from "./nn/layers.ts";
export { crossEntropy, logProbs, mseLoss } from "./nn/losses.ts";
export { matmul } from "./nn/matmul.ts";
export { logSoftmax, max, mean, softmax, sum } from "./nn/reductions.ts";
export { concat, gather, reshape, slice, transpose } from "./nn/shapes.ts";
export { tensor } from "./nn/values.ts";
