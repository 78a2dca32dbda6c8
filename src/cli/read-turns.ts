/**
 * The user's side of a conversation: one turn for each line of standard input. In a terminal, readline gives line
 * editing and a history, and receives Ctrl-C as a key. From a pipe, Ctrl-C is a signal that ends the command as usual.
 */
import process from "node:process";
import { createInterface } from "node:readline";
import { note } from "./output.ts";

export interface UserTurn {
  text: string;
  /** Aborts if the user presses Ctrl-C during the answer. */
  signal: AbortSignal;
}

/** Yields each line that is not blank, until the input ends. The caller answers a turn before it asks for the next. */
export async function* readTurns(): AsyncGenerator<UserTurn> {
  const terminal = Deno.stdin.isTerminal() && Deno.stderr.isTerminal();
  const lines = createInterface({ input: process.stdin, output: terminal ? process.stderr : undefined, terminal });
  let answer: AbortController | undefined;
  let [isOpen, isLeaving] = [true, false];

  function prompt(): void {
    if (terminal && isOpen) lines.prompt(true);
  }

  function interrupt(): void {
    // The GPU cannot be stopped in the middle of a long prefill, so a second Ctrl-C does not wait for it.
    if (answer?.signal.aborted) {
      lines.close();
      process.kill(process.pid, "SIGINT");
    } else if (answer) answer.abort();
    else if (lines.line !== "") {
      // These keys delete what lies after the cursor and before it.
      for (const name of ["k", "u"]) lines.write(null, { ctrl: true, name });
      isLeaving = false;
    } else if (isLeaving) lines.close();
    else {
      isLeaving = true;
      note("\nPress Ctrl-C again, or Ctrl-D, to leave.");
      prompt();
    }
  }

  lines.on("SIGINT", interrupt).on("close", () => {
    isOpen = false;
    if (terminal && !answer) note("");
  });
  try {
    if (terminal) note("Ctrl-C stops an answer, and Ctrl-D ends the conversation.");
    prompt();
    for await (const text of lines) {
      [answer, isLeaving] = [new AbortController(), false];
      if (text.trim() !== "") yield { text, signal: answer.signal };
      answer = undefined;
      prompt();
    }
  } finally {
    lines.close();
  }
}
