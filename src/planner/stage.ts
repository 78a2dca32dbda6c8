/**
 * The memory and work of one rank of a pipeline stage. It traces the rank's programs just as the trainer would, which
 * needs no device, and adds up their costs.
 *
 * Tracing every layer of a 70B model would be slow, and its layers are alike. So in a deep model, each run of alike
 * layers in a chunk has only its first, second and last layer traced, and the second stands for all in between:
 *
 *   layers       0  1  2  3  4  5  6  7
 *   counted as   1  6  ·  ·  ·  ·  ·  1
 */

import { alikeLayers, depthOf } from "../families.ts";
import { type Block, MemoryPlan } from "../graph/memory.ts";
import type { Collective, Instruction, Origin, Program } from "../graph/program.ts";
import { countWorkers } from "../parallel/layout.ts";
import { kindsOf, type StateBytes, stateBytes } from "../train/cluster/rank-state.ts";
import { buildRankParts, type Chunk } from "../train/rank-parts.ts";
import type { Recipe } from "../train/recipe/fields.ts";
import { traceStep } from "../train/step.ts";
import { intersect, type Range, range, sum } from "../util/math.ts";
import type { Router } from "./collective-time.ts";
import type { Hardware } from "./hardware.ts";
import { slotBytes } from "./slot.ts";
import { Usage } from "./usage.ts";
import { type Work, workOfPasses } from "./work.ts";

/** A model with up to this many layers is traced in full. */
export const MOST_LAYERS_TRACED = 12;

/** Declaring this many weights takes about as long as tracing and costing one instruction. */
const WEIGHTS_PER_INSTRUCTION = 8;

export interface ChunkCost {
  /** One micro-batch's, in the order of `PASSES`. */
  passes: Work[];
  /** The activations that one micro-batch saves for its backward pass. */
  savedBytes: number;
  /** The same, with only what is used of each buffer. See usage.ts. */
  expectedSavedBytes: number;
  /** Its lasting tensors other than weights, such as the RoPE table. */
  constantBytes: number;
}

export interface StageCost {
  /** In the order in which the stage visits them. */
  chunks: ChunkCost[];
  /** After the last micro-batch, the gradients are reduced, and then the optimizer updates the weights. */
  reduction: Work;
  update: Work;
  memory: StateBytes & { constants: number; scratch: number };
  expectedScratchBytes: number;
  /** The largest single buffer. */
  largest: Block;
  /** How many instructions and weights it took to find all this. */
  traced: number;
}

/** For each of the model's runs of alike layers, the part that lies in a chunk. It may be empty. */
function partsIn(model: Recipe["model"], chunk: Range): Range[] {
  return alikeLayers(model).map((run) => intersect(run, chunk));
}

function runsIn(model: Recipe["model"], chunk: Range): Range[] {
  return partsIn(model, chunk).filter(({ count }) => count > 0);
}

/** How many layers of each kind a chunk has, such as "2+4". Chunks with the same make-up cost the same. */
export function makeUpOf(model: Recipe["model"], chunk: Range): string {
  return partsIn(model, chunk)
    .map(({ count }) => count)
    .join("+");
}

/** It traces the stage's first rank, since that one gets the larger part of anything that does not divide evenly. */
export function traceStage(recipe: Recipe, stage: number, hardware: Hardware): StageCost {
  const { model, parallel } = recipe;
  const isSampled = depthOf(model) > MOST_LAYERS_TRACED;
  // With overlap, neighbouring layers take turns in two sets of scratch blocks. Which set the last layer gets depends
  // on whether the run's length is even, so such a run has one more layer traced.
  const standsFor = ({ count }: Range): number => Math.max(1, count - (parallel.overlap && count % 2 === 0 ? 3 : 2));
  const sample = (layer: number, chunk: Range): boolean =>
    runsIn(model, chunk).every((run) => layer <= run.start + 1 || layer > run.start + standsFor(run));
  const tuning = hardware.local?.tuning ?? { adapterClass: "gpu" };
  const firstRank = (stage * countWorkers(parallel)) / parallel.pp;
  const parts = buildRankParts(recipe, firstRank, tuning, isSampled ? sample : undefined);
  const { buckets } = parts.dataParallel.weights;
  // Chunks with the same kinds of layer cost the same, unless one has an end of the model, so only the first is traced.
  // DualPipeV's two chunks differ too, since at the bottom of the V one sends to its own rank.
  const keyOf = ({ layerRange, number, blocks: { head } }: Chunk): string =>
    isSampled && parallel.schedule !== "dualpipe-v"
      ? `${makeUpOf(model, layerRange)} ${number === 0} ${head !== undefined}`
      : `${number}`;
  const distinct = [...Map.groupBy(parts.chunks, keyOf).values()].map(([first]) => first);
  const programs = traceStep({ ...parts, chunks: distinct });

  const [memory, expectedMemory] = [new MemoryPlan(), new MemoryPlan()];
  const costing = { hardware, router: model as Router, usage: new Usage([]), timesOf: () => 1 };
  const held = buckets.flatMap((bucket) => kindsOf(bucket, recipe, true).map((kind) => bucket.state(kind).storage));
  for (const storage of held) memory.hold(storage);
  const blocks: Block[] = [...held];

  const timesIn = ({ layerRange }: Chunk): ((origin: Origin) => number) => {
    const runs = isSampled ? runsIn(model, layerRange) : [];
    const copies = new Map(runs.filter(({ count }) => count > 2).map((run) => [run.start + 1, standsFor(run)]));
    return ({ layer = -1 }) => copies.get(layer) ?? 1;
  };
  const weighChunk = (chunk: Chunk, passes: readonly Program[]): ChunkCost => {
    const stateBefore = memory.bytes.state;
    for (const block of new Set(memory.place(passes, 1).blocks.values())) blocks.push(block);
    const everyMicroBatch = passes.map((pass) => pass.filter((one) => !isEarlyReduction(one)));
    const [usage, timesOf] = [new Usage(passes, hardware.local ? undefined : parallel), timesIn(chunk)];
    const [savedBytes, resized] = [slotBytes(passes, timesOf), usage.isWhole ? passes : usage.resized(passes)];
    expectedMemory.place(resized, 1);
    return {
      passes: workOfPasses(everyMicroBatch, { ...costing, usage, timesOf }),
      savedBytes,
      expectedSavedBytes: usage.isWhole ? savedBytes : slotBytes(resized, timesOf),
      constantBytes: memory.bytes.state - stateBefore,
    };
  };

  const costs = new Map(distinct.map((chunk, index) => [keyOf(chunk), weighChunk(chunk, programs.passes[index])]));
  const chunks = parts.chunks.map((chunk) => costs.get(keyOf(chunk)) as ChunkCost);
  // A chunk that was not traced has constants of its own, which the memory plan has not seen.
  const repeatedConstants = sum(chunks.map((cost, index) => (chunks.indexOf(cost) < index ? cost.constantBytes : 0)));
  // The rows of layers that were not traced are left to the `reduce` program, so their bytes are counted there. Each of
  // those layers still starts collectives of its own, and for those an empty one stands in.
  const earlyReductions = parts.chunks.flatMap((chunk) => {
    const index = distinct.findIndex((traced) => keyOf(traced) === keyOf(chunk));
    const [first, early] = [distinct[index], programs.passes[index].flat().filter(isEarlyReduction)];
    return early.flatMap((one) =>
      range(timesIn(first)(one)).map((copy) =>
        chunk === first && copy === 0 ? one : { ...one, reads: [], writes: [] },
      ),
    );
  });
  const [reduction, update] = [[...earlyReductions, ...programs.reduce], programs.update].map((program) => {
    memory.place([program], 1);
    expectedMemory.place([program], 1);
    // An optimizer's matmuls, such as Muon's, take time, but are not the model's, so MFU does not count them.
    return { ...workOfPasses([program], costing)[0], modelFlops: 0 };
  });

  const state = stateBytes(buckets, recipe, true);
  const constants = memory.bytes.state + repeatedConstants - state.weights - state.gradients - state.optimizer;
  const largest = blocks.reduce((a, b) => (b.bytes > a.bytes ? b : a));
  const { scratch } = memory.bytes;
  const instructions = sum([...programs.passes.flat(), programs.reduce, programs.update].map(({ length }) => length));
  const traced = instructions + parts.dataParallel.weights.pieces.length / WEIGHTS_PER_INSTRUCTION;
  const expectedScratchBytes = Math.min(scratch, expectedMemory.bytes.scratch);
  return { chunks, reduction, update, memory: { ...state, constants, scratch }, expectedScratchBytes, largest, traced };
}

/** With overlap, the last micro-batch starts the reduction of the gradients. A plan counts that with the rest of it. */
function isEarlyReduction(instruction: Instruction): instruction is Collective {
  return instruction.kind === "collective" && instruction.isForLastMicroBatch === true;
}
