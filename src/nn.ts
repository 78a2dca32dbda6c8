/** `shardlab/nn`: ops, layers and losses for a model of your own. */

export type { Scope } from "./graph/scope.ts";
