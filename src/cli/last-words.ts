/**
 * When a GPU is lost in the middle of a wait, Deno panics, and no `catch` runs. So the command keeps what it would have
 * wanted to say in a file, and removes that on its way out. If the file is left, scripts/bin.js prints it.
 */
import { rmSync } from "node:fs";

const FILE = Deno.env.get("SHARDLAB_LAST_WORDS");

const EXPLANATION =
  "error: Deno ended in the middle of the command. If it says above that it panicked in WebGPU, the GPU device was " +
  "lost: its driver was reset, or its memory ran out. Close other programs that use the GPU, or use a smaller batch.";

/** Replaces the advice that would follow the explanation. */
export function adviseAfterCrash(advice = ""): void {
  if (FILE) Deno.writeTextFileSync(FILE, `${EXPLANATION}\n${advice}`.trim());
}

export async function withLastWords<T>(command: () => Promise<T>): Promise<T> {
  adviseAfterCrash();
  try {
    return await command();
  } finally {
    if (FILE) rmSync(FILE, { force: true });
  }
}
