// Runs llama.cpp's programs, which must be on the PATH. Its server listens on a free port of this machine.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

/** By default llama.cpp keeps its KV cache in f16. */
const IN_F32 = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"];
const START_SECONDS = 30;

export function run(program: string, ...words: string[]): string {
  const { status, stdout, stderr, error } = spawnSync(program, words, { encoding: "utf8" });
  if (status !== 0) throw new Error(`${program} failed: ${error ?? stderr.slice(-2000)}`);
  return stdout + stderr;
}

function freePort(): number {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  return listener.addr.port;
}

export async function withServer<T>(folder: string, use: (ask) => Promise<T>): Promise<T> {
  const port = freePort();
  const words = [
    "--model",
    `${folder}/model.gguf`,
    "--port",
    `${port}`,
    "--threads",
    "1",
    "--parallel",
    "1",
    ...IN_F32,
  ];
  const server = spawn("llama-server", [...words, "--no-warmup"], { stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(server, "close");
  let log = "";
  server.stderr.on("data", (text) => {
    log += text;
  });
  const ask = async (route: string, body?: object) => {
    const request = body && { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(`http://127.0.0.1:${port}/${route}`, request);
    if (!response.ok) throw new Error(`${route}: ${await response.text()}`);
    return response.json();
  };
  try {
    for (let tenths = 0; !(await ask("health").catch(() => false)); tenths++) {
      if (server.exitCode !== null || tenths > 10 * START_SECONDS) throw new Error(`No server:\n${log.slice(-2000)}`);
      await sleep(100);
    }
    return await use(ask);
  } finally {
    server.kill();
    await closed;
  }
}

export function perplexity(folder: string, textFile: string): number {
  const words = ["--model", `${folder}/model.gguf`, "--file", textFile, "--ctx-size", "256", "--chunks", "8"];
  return Number(/Final estimate: PPL = ([\d.]+)/.exec(run("llama-perplexity", ...words, "--threads", "1"))[1]);
}
