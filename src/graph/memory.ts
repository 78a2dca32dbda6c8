/**
 * Static memory planning by lifetimes. PyTorch's caching allocator finds memory for each tensor while the model runs.
 * Here the programs are known ahead, so every tensor gets its block of memory before the first step. A tensor lives
 * from the first instruction that uses it to the last, and tensors whose lifetimes do not overlap share a block:
 *
 *   instruction     block 1   block 2
 *   a = f(x)        a
 *   b = g(a)        a         b
 *   c = h(b)        c         b          a is dead, so c takes its block
 *
 * A plan counts three kinds of memory:
 *
 *   state     weights, gradients and the like, which each keep a block for good
 *   saved     activations that the forward pass leaves for the backward pass, once for each micro-batch in flight
 *   scratch   all other tensors, and the textures of passes/texture-copies.ts, which all programs share
 *
 * Planning needs no device, so it also sizes runs that fit on none. The method is close to "greedy by size" in
 * Pisarchyk and Lee 2020, "Efficient Memory Management for Deep Neural Net Inference", arXiv:2001.03288.
 */
import { sum } from "../util/math.ts";
import { sharedTexturesOf, type TextureSize } from "./passes/texture-copies.ts";
import { type Program, tensorsOf } from "./program.ts";
import type { Storage } from "./tensor.ts";

/** A piece of memory that will be one GPU buffer. */
export interface Block {
  readonly name: string;
  readonly bytes: number;
}

/** The memory of programs that run in turn on one micro-batch, such as a forward and a backward pass. */
export interface Placement {
  blocks: Map<Storage, Block>;
  /**
   * The blocks that carry a tensor from one program to the next. Each micro-batch in flight needs its own set of them,
   * which is called a slot.
   */
  saved: Set<Block>;
  /** The shared textures that the launches read through, if any, by the key of a `TextureRead`. */
  textures: Map<string, TextureSize>;
}

export interface Lifetime {
  storage: Storage;
  /** The positions of the first and the last instruction that use the storage, counted through all the programs. */
  first: number;
  last: number;
  /** The program that first uses it. */
  bornIn: Program;
  /** Whether a later program uses it too. */
  isSaved: boolean;
}

/** For each block, the tensors that take turns in it. */
type Tenants = Map<Block, Lifetime[]>;

export class MemoryPlan {
  private readonly state = new Set<Storage>();
  /** Programs never run at the same time, so they all share the scratch blocks and the textures. */
  private scratch: Block[] = [];
  private readonly textures: TextureSize[] = [];
  private savedBytes = 0;

  get bytes(): { state: number; saved: number; scratch: number; total: number } {
    const [state, scratch] = [totalBytes(this.state), totalBytes([...this.scratch, ...this.textures])];
    return { state, saved: this.savedBytes, scratch, total: state + this.savedBytes + scratch };
  }

  /** Counts a storage as state. */
  hold(storage: Storage): void {
    this.state.add(storage);
  }

  /** Gives a block to each tensor of programs that run in turn, with room for `slots` micro-batches in flight. */
  place(programs: readonly Program[], slots: number): Placement {
    const lifetimes = lifetimesIn(programs);
    const blocks = new Map<Storage, Block>();
    for (const { storage } of lifetimes.filter(({ storage }) => storage.isState)) {
      this.hold(storage);
      blocks.set(storage, storage);
    }
    // Saved tensors go first, to keep a slot as small as it can be. The other tensors fill the gaps, largest first.
    const temporary = lifetimes.filter(({ storage }) => !storage.isState);
    const slot = packSlot(temporary.filter(({ isSaved }) => isSaved));
    const tenants: Tenants = new Map([...this.scratch.map((block): [Block, Lifetime[]] => [block, []]), ...slot]);
    for (const lifetime of largestFirst(temporary.filter(({ isSaved }) => !isSaved))) settle(tenants, lifetime);
    for (const [block, own] of tenants) for (const { storage } of own) blocks.set(storage, block);

    this.scratch = [...tenants.keys()].filter((block) => !slot.has(block));
    this.savedBytes += slots * totalBytes(slot.keys());
    return { blocks, saved: new Set(slot.keys()), textures: this.placeTextures(programs) };
  }

  /** Reuses the smallest of the earlier programs' textures that fits each need, and adds a texture where none does. */
  private placeTextures(programs: readonly Program[]): Map<string, TextureSize> {
    const needs = sharedTexturesOf(programs);
    const free = this.textures.toSorted((a, b) => a.bytes - b.bytes);
    for (const [key, need] of needs) {
      const fitting = free.findIndex(({ bytes, texelBytes }) => texelBytes === need.texelBytes && bytes >= need.bytes);
      if (fitting >= 0) needs.set(key, free.splice(fitting, 1)[0]);
      else this.textures.push(need);
    }
    return needs;
  }
}

/**
 * Gives blocks to the saved tensors. Between a forward and a backward pass they are all alive, so each gets its own. If
 * the backward pass is split, what it saves for the weights' gradients can take the blocks of activations that are
 * dead.
 */
export function packSlot(saved: readonly Lifetime[]): Tenants {
  const slot: Tenants = new Map();
  for (const lifetime of largestFirst(saved)) settle(slot, lifetime);
  return slot;
}

/** A tensor that holds memory at some moment, by its name and size. */
export type LiveTensor = Block;

/** The tensors that are alive when these programs hold the most memory, with all the state that they use. */
export function liveAtPeak(programs: readonly Program[]): LiveTensor[] {
  const lifetimes = lifetimesIn(programs);
  const liveAt = (time: number): Storage[] =>
    lifetimes
      .filter(({ storage, first, last }) => storage.isState || (first <= time && time <= last))
      .map(({ storage }) => storage);
  let peak: Storage[] = [];
  for (const live of lifetimes.map(({ first }) => liveAt(first))) if (totalBytes(live) > totalBytes(peak)) peak = live;
  return peak.map(({ name, bytes }) => ({ name, bytes }));
}

function totalBytes(blocks: Iterable<{ bytes: number }>): number {
  return sum([...blocks].map(({ bytes }) => bytes));
}

export function lifetimesIn(programs: readonly Program[]): Lifetime[] {
  const lifetimes = new Map<Storage, Lifetime>();
  let time = 0;
  for (const program of programs) {
    for (const instruction of program) {
      for (const { storage } of tensorsOf(instruction)) {
        const known = lifetimes.get(storage);
        if (known) [known.last, known.isSaved] = [time, known.bornIn !== program];
        else lifetimes.set(storage, { storage, first: time, last: time, bornIn: program, isSaved: false });
      }
      time++;
    }
  }
  return [...lifetimes.values()];
}

function largestFirst(lifetimes: readonly Lifetime[]): Lifetime[] {
  return lifetimes.toSorted((a, b) => b.storage.bytes - a.storage.bytes);
}

/** Puts a tensor into a vacant block, or else into a new one of its own size. */
function settle(tenants: Tenants, lifetime: Lifetime): void {
  const { name, bytes } = lifetime.storage;
  const vacancy = smallestVacancy(tenants, lifetime);
  if (vacancy) tenants.get(vacancy)?.push(lifetime);
  else tenants.set({ name, bytes }, [lifetime]);
}

/** The smallest block that is large enough for a tensor and is free throughout its lifetime. */
function smallestVacancy(tenants: Tenants, { storage, first, last }: Lifetime): Block | undefined {
  let best: Block | undefined;
  for (const [block, others] of tenants) {
    const fitsBetter = block.bytes >= storage.bytes && block.bytes < (best?.bytes ?? Number.POSITIVE_INFINITY);
    if (fitsBetter && others.every((other) => other.last < first || last < other.first)) best = block;
  }
  return best;
}
