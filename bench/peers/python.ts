import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { AskPython } from "./pytorch.ts";

/** Starts pytorch_server.py. If it cannot run, every reply is an error that says why. */
export function startPython(): { ask: AskPython; close(): void } {
  const script = fileURLToPath(new URL("pytorch_server.py", import.meta.url));
  const child = spawn(process.env.PYTHON ?? "python3", [script]);
  const replies = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  let lastWords = "";
  createInterface({ input: child.stderr }).on("line", (line) => {
    lastWords = line;
  });
  child.stdin.on("error", () => {}); // `ended` reports it.
  const ended = new Promise<string>((resolve) => {
    child.on("error", ({ message }) => resolve(message));
    child.on("close", () => resolve(lastWords));
  }).then((reason) => JSON.stringify({ error: `${reason}. Set PYTHON to a Python that has torch` }));
  return {
    ask(line) {
      child.stdin.write(`${line}\n`);
      return Promise.race([ended, replies.next().then(({ done, value }) => (done ? ended : value))]);
    },
    close: () => void child.stdin.end(),
  };
}
