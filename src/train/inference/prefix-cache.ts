/**
 * Prefix caching. Each turn of a conversation gives the model the whole chat again, and most of that is in the KV cache
 * already. A token's keys and values depend only on the weights and on the tokens up to it. So this file records which
 * tokens the cache holds, and a new prompt keeps the entries of the longest prefix that it shares with them.
 *
 *   in the cache   system  question 1  <think>…</think> answer 1
 *   new prompt     system  question 1  answer 1  question 2
 *                  └───── kept ─────┘  └──── prefilled ───┘
 *
 * Comparing token ids needs no trust that a chat only grows. A template may rewrite earlier turns, as above, and an
 * answer's text may tokenize to other ids than those that were drawn.
 *
 * A reused entry must also be what a prefill from scratch would compute. Kernels that sum in another order differ in the
 * last bit of an f32, which does no harm. Rounding to bf16 can magnify that until the text changes, so decoding.ts then
 * reuses only what the same kernels wrote.
 */
export class PrefixCache {
  private tokens: number[] = [];
  /** The training step whose weights computed the entries. */
  private step: number | undefined;

  /** How many of the prompt's first tokens need no prefill. The last is always fed, since it gives the logits. */
  sharedWith(prompt: readonly number[], step: number): number {
    if (step !== this.step) return 0;
    return prompt.findIndex((token, at) => at === prompt.length - 1 || token !== this.tokens[at]);
  }

  /**
   * Like `sharedWith`, but it counts only whole chunks that prefill would cut in the same way for both prompts.
   * `chunkSizes` gives the chunks for a number of tokens.
   */
  chunksSharedWith(prompt: readonly number[], step: number, chunkSizes: (tokens: number) => number[]): number {
    const [shared, earlier] = [this.sharedWith(prompt, step), chunkSizes(this.tokens.length)];
    let kept = 0;
    for (const [index, size] of chunkSizes(prompt.length - 1).entries()) {
      if (size !== earlier[index] || kept + size > shared) break;
      kept += size;
    }
    return kept;
  }

  /** Call this before the cache is written from position `start` on. Without a `step`, nothing is for reuse. */
  overwrite(start: number, step: number | undefined): void {
    this.tokens = step === this.step ? this.tokens.slice(0, start) : [];
    this.step = step;
  }

  /** Call this once the cache holds `tokens` from position `start` on. Entries that follow a gap are of no use. */
  add(tokens: readonly number[], start: number): void {
    if (start === this.tokens.length) this.tokens = this.tokens.concat(tokens);
  }
}
