/**
 * Pipeline parallelism (pp). Each rank, called a stage, holds some consecutive layers. It sends its activations to the
 * next stage, and later gets their gradient back:
 *
 *   stage 0                        stage 1
 *   embed, layers 0–1  ──send──▶   layers 2–3, loss      forward
 *   embed, layers 0–1  ◀──send──   layers 2–3, loss      backward
 *
 * Only one small tensor crosses each cut, so this kind sends the least. Its price is that stages wait for each other,
 * which schedule.ts keeps short. A stage may hold several chunks of layers, and placement.ts says which.
 * Sending and receiving are each other's gradient, so autodiff builds the backward pipeline.
 *
 * Huang et al. 2018, "GPipe: Efficient Training of Giant Neural Networks using Pipeline Parallelism", arXiv:1811.06965.
 */

import { InputError } from "../errors.ts";
import { addGradient, onBackward } from "../graph/autodiff.ts";
import type { Group } from "../graph/collective.ts";
import type { Primitives } from "../graph/primitives.ts";
import type { ShardingTable } from "../graph/sharding.ts";
import type { Tensor } from "../graph/tensor.ts";
import { empty } from "../graph/trace.ts";
import { tagged, type WeightSpec } from "../graph/weights.ts";
import { likeIds } from "../nn/values.ts";
import { traceCollective } from "./collectives.ts";
import type { Mesh } from "./mesh.ts";
import { countChunks, stageOfChunk } from "./placement.ts";
import { TAGS } from "./tags.ts";

type Tensors = Record<string, Tensor>;

export interface PipelineChunk {
  /** Its place among all the model's chunks. */
  number: number;
  /** Tensors with the shapes of those that the chunk before it sends. The first chunk has none. */
  arriving: Tensors;
}

export function pipelineEnds(mesh: Mesh): Group {
  const { ranks } = mesh.along("pp");
  return mesh.group([ranks[0], ranks[ranks.length - 1]]);
}

/** With tied embeddings both ends hold the matrix. They start equal and sum their gradients, so they stay equal. */
export function withPipelineParallelism(inner: Primitives, mesh: Mesh, { sharedByEnds }: ShardingTable): Primitives {
  // If the last chunk is on the first stage too, the two ends use one and the same matrix.
  if (stageOfChunk(mesh.layout, countChunks(mesh.layout) - 1) === 0) return inner;
  const mark = (spec: WeightSpec): WeightSpec =>
    sharedByEnds.includes(spec.name) ? tagged(spec, TAGS.sharedByEnds) : spec;
  return {
    ...inner,
    embedding: (spec) => inner.embedding(mark(spec)),
    head: (spec, extras) => inner.head(mark(spec), extras),
  };
}

/**
 * Refuses a weight that two stages use, other than a tied embedding. Stages do not sum their gradients, so the two
 * copies would drift apart. `names` lists each stage's weights.
 */
export function checkUnshared(names: readonly (readonly string[])[], { sharedByEnds }: ShardingTable): void {
  const owners = new Map<string, number>();
  for (const [stage, ofStage] of names.entries()) {
    for (const name of ofStage) {
      const owner = owners.get(name) ?? stage;
      owners.set(name, owner);
      if (owner === stage || (owner === 0 && stage === names.length - 1 && sharedByEnds.includes(name))) continue;
      throw new InputError(
        `Pipeline stages ${owner} and ${stage} both use the weight ${name}, and cannot share it. ` +
          "Put the layer's index in its name, or leave parallel.pp out.",
        "parallel.pp",
      );
    }
  }
}

/** Starts a chunk with the activations of the chunk before it. In the backward pass, their gradients are sent back. */
export function receiveActivations(mesh: Mesh, { number, arriving }: PipelineChunk): Tensors {
  const tensors = receive(mesh, number - 1, `activations ${number}`, Object.values(arriving));
  onBackward(tensors, (gradients) => send(mesh, number - 1, `gradients ${number}`, gradients));
  return Object.fromEntries(Object.keys(arriving).map((name, index) => [name, tensors[index]]));
}

/** Ends a chunk by sending its activations on. The backward pass starts by receiving their gradients. */
export function sendActivations(mesh: Mesh, { number }: PipelineChunk, activations: Tensors): void {
  const tensors = Object.values(activations);
  send(mesh, number + 1, `activations ${number + 1}`, tensors);
  onBackward([], () => {
    const gradients = receive(mesh, number + 1, `gradients ${number + 1}`, tensors);
    for (const [index, tensor] of tensors.entries()) addGradient(tensor, () => gradients[index]);
  });
}

function send(mesh: Mesh, toChunk: number, channel: string, reads: readonly Tensor[]): void {
  traceCollective({ op: "send", name: "send", ...lineTo(mesh, toChunk), channel, reads, writes: [] });
}

function receive(mesh: Mesh, fromChunk: number, channel: string, like: readonly Tensor[]): Tensor[] {
  const writes = like.map((x) => likeIds(x, empty("what another stage sent", x.shape, x.dtype)));
  traceCollective({ op: "receive", name: "receive", ...lineTo(mesh, fromChunk), channel, reads: [], writes });
  return writes;
}

function lineTo(mesh: Mesh, chunk: number): { group: Group; peer: number; purpose: "pipeline" } {
  const group = mesh.along("pp");
  return { group, peer: group.ranks[stageOfChunk(mesh.layout, chunk)], purpose: "pipeline" };
}
