/**
 * DreamBooth's prior preservation. A few images of "sks dog" would teach a model that every dog is that one, so it
 * also trains on what it drew for "dog" before it started.
 */
import { range } from "../../kernels/kernel.ts";
import type { Clip, ClipEntry } from "../clips/clip.ts";
import { type Lexicon, wordsIn } from "./words.ts";

export interface DrawnClip {
  prompt: string;
  clip: Clip;
}

/** Unless one is given, the prompts are the captions without the words that are new to the `base` model. */
export function priorPrompts(
  { prior, priorPrompt }: { prior: number; priorPrompt?: string },
  captions: readonly string[],
  base: Lexicon,
): string[] {
  const familiarPart = (caption: string): string =>
    wordsIn(caption)
      .filter((word) => base.knows(word))
      .join(" ");
  return range(prior).map((index) => priorPrompt ?? familiarPart(captions[index % captions.length]));
}

/** The two take turns, and the shorter list repeats, so that they weigh the same. */
export function mixWithPrior(subject: readonly ClipEntry[], drawn: readonly DrawnClip[], fps?: number): ClipEntry[] {
  const prior = drawn.map(({ prompt, clip }) => ({ shape: clip, caption: prompt, fps, load: async () => ({ clip }) }));
  return range(Math.max(subject.length, prior.length)).flatMap((index) => [
    subject[index % subject.length],
    prior[index % prior.length],
  ]);
}
