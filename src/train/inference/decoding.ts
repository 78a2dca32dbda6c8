/**
 * The rank's side of generation. It replays the programs of decoding-programs.ts: prefill takes the prompt in chunks,
 * and then decode and sampling alternate. A drawn token stays on the GPU as the next input, so the host can queue a
 * whole burst of tokens and read them back together.
 */

import { drawRow, methodFor } from "../../graph/ops/sampling.ts";
import type { Primitives } from "../../graph/primitives.ts";
import type { Io } from "../../graph/program.ts";
import { type Tensor, widthOf } from "../../graph/tensor.ts";
import type { Replay, Workspace } from "../../graph/workspace.ts";
import type { Tuning } from "../../kernels/tuning.ts";
import type { CommonConfig } from "../../models/architecture.ts";
import type { Conditioning } from "../../tasks/generation.ts";
import { range } from "../../util/math.ts";
import { DecodingPrograms, isRounded, type Pass } from "./decoding-programs.ts";
import { PrefixCache } from "./prefix-cache.ts";

/** What a decoder takes besides the tokens. See `EncodedPrompt` in tasks/generation.ts. */
export interface Extras {
  /** A value for each token that is fed. In a burst, that is also each drawn token but the last. */
  fields?: Record<string, number[]>;
  /** The conditioning sequence. Its fields are needed only when the sequence starts, at position 0. */
  conditioning?: Conditioning;
  /** The training step that the weights are from. With it, a later prompt may reuse what this one leaves in the cache. */
  step?: number;
}

export interface Burst {
  temperature: number;
  topP: number;
  /** A random number for each token to draw, uniform in (0, 1). */
  chances: readonly number[];
  /** Only the ids below this are drawn. */
  usable?: number;
}

export class Decoder {
  /** Which tokens the KV cache holds. */
  private readonly prefix = new PrefixCache();
  private readonly programs: DecodingPrograms;
  /** The loaded prefill programs, by the size of their chunk. */
  private readonly prefills = new Map<number, Pass<Replay>>();
  private decode: (Pass<Replay> & { logits: Tensor; isRounded: boolean }) | undefined;
  /** The loaded sampling programs, by their method and their number of usable ids. */
  private readonly samplers = new Map<string, Replay>();
  /** The passes whose `once` part has already run for this sequence. */
  private readonly ready = new Set<Pass<Replay>>();
  private isChunkInvariant: boolean | undefined;
  private conditioning: Conditioning | undefined;

  /** `capacity` is the length of the KV cache. One decoder serves conditioning sequences of only one length. */
  constructor(
    config: CommonConfig,
    primitives: Primitives,
    private readonly workspace: Workspace,
    tuning: Tuning,
    readonly capacity: number,
  ) {
    this.programs = new DecodingPrograms(config, primitives, tuning, capacity);
  }

  /** Takes `tokens` as the sequence from position `start` on, and returns the logits of the token after them. */
  async feed(tokens: readonly number[], start: number, extras: Extras = {}): Promise<Float32Array> {
    await this.prefill(tokens, start, extras);
    const logits = await this.step(start, tokens.length - 1, extras);
    const [values] = await this.workspace.read([logits]);
    return new Float32Array(values.slice(0, 4 * widthOf(logits)));
  }

  /**
   * Takes `tokens` as `feed` does, and draws the tokens after them, with one readback for all. Each drawn token but the
   * last is fed in turn. Where the logits were not finite, the token is NONE.
   */
  async draw(tokens: readonly number[], start: number, burst: Burst, extras: Extras = {}): Promise<number[]> {
    const { programs, workspace } = this;
    await this.prefill(tokens, start, extras);
    workspace.write(programs.drawn, Uint32Array.of(0));
    for (const [index, chance] of burst.chances.entries()) {
      workspace.write(programs.draw, Float32Array.from(drawRow({ ...burst, chance })));
      const logits = await this.step(start, tokens.length - 1 + index, extras);
      await this.samplerFor(logits, burst)();
    }
    const [count, ...drawn] = new Uint32Array((await workspace.read([programs.drawn]))[0]);
    // Prefill and decode round differently. In bf16 that is enough to change a text, so only prefill's work is reused.
    const reusable = this.decode?.isRounded ? tokens : [...tokens, ...drawn.slice(0, count)];
    this.prefix.add(reusable.slice(0, -1), start);
    return drawn.slice(0, count);
  }

  /** How many of the prompt's first tokens the KV cache holds already, for the weights of this training step. */
  cachedTokens(prompt: readonly number[], step: number): number {
    const { prefix, programs } = this;
    if (!this.decode?.isRounded) return prefix.sharedWith(prompt, step);
    this.isChunkInvariant ??= programs.isChunkInvariant();
    if (this.isChunkInvariant) return prefix.sharedWith(prompt, step);
    return prefix.chunksSharedWith(prompt, step, (tokens) => programs.chunkSizes(tokens));
  }

  /** Has the programs traced and loaded again when they are next needed. The KV cache keeps its contents. */
  unload(): void {
    this.prefills.clear();
    this.samplers.clear();
    this.decode = undefined;
  }

  /** Puts all but the last of the tokens into the cache, and leaves the last for a decoding step. */
  private async prefill(
    tokens: readonly number[],
    start: number,
    { fields, conditioning, step }: Extras,
  ): Promise<void> {
    this.prefix.overwrite(start, step);
    if (start === 0) {
      this.conditioning = conditioning;
      this.ready.clear();
    }
    let first = 0;
    for (const size of this.programs.chunkSizes(tokens.length - 1, this.conditioning)) {
      const pass = this.prefills.get(size) ?? this.load(this.programs.prefill(size, this.conditioning));
      this.prefills.set(size, pass);
      await this.run(pass, this.ioFor({ ...fields, tokens }, start, first, size));
      first += size;
    }
    this.workspace.write(this.programs.token, Uint32Array.of(tokens[tokens.length - 1]));
  }

  /** Queues one decoding step, for the token that lies `offset` after `start`. It returns where the logits will be. */
  private async step(start: number, offset: number, { fields = {} }: Extras): Promise<Tensor> {
    if (!this.decode) {
      const { logits, ...pass } = this.programs.decode(this.conditioning);
      this.decode = { ...this.load(pass), logits, isRounded: isRounded(pass.each) };
    }
    await this.run(this.decode, this.ioFor(fields, start, offset, 1));
    return this.decode.logits;
  }

  private samplerFor(logits: Tensor, burst: Burst): Replay {
    const method = methodFor(burst);
    const key = `${method} ${burst.usable}`;
    const sampler =
      this.samplers.get(key) ?? this.workspace.load([this.programs.sample(logits, method, burst.usable)])[0];
    this.samplers.set(key, sampler);
    return sampler;
  }

  /**
   * The inputs for `length` tokens from `first` on. A short chunk is padded with zeros. What the padding leaves in the
   * KV cache is overwritten before any token can attend to it.
   */
  private ioFor(fields: Record<string, readonly number[]>, start: number, first: number, length: number): Io {
    const cut = (values: readonly number[]): Uint32Array =>
      Uint32Array.from(range(length), (i) => values[first + i] ?? 0);
    const given = Object.entries(fields).map(([name, values]) => [name, cut(values)]);
    const positions = Uint32Array.from(range(length), (i) => start + first + i);
    const places = { positions, segments: new Uint32Array(length) };
    return { inputs: { ...this.conditioning?.fields, ...Object.fromEntries(given), ...places }, outputs: {} };
  }

  private load({ once, each }: Pass): Pass<Replay> {
    return { once: this.workspace.load([once])[0], each: this.workspace.loadForReuse(each) };
  }

  private async run(pass: Pass<Replay>, io: Io): Promise<void> {
    if (!this.ready.has(pass)) await pass.once(io);
    this.ready.add(pass);
    await pass.each(io);
  }
}
