import { fileURLToPath } from "node:url";

const MAIN = fileURLToPath(new URL("../../src/cli/main.ts", import.meta.url));

/** Empty counts as unset. The token is then looked for under XDG_CACHE_HOME, which is the test's folder. */
const NO_HUB_SETTINGS = Object.fromEntries(
  Object.keys(Deno.env.toObject())
    .filter((name) => /^(HF|HUGGING_FACE|TRANSFORMERS)_/.test(name))
    .map((name) => [name, ""]),
);

/** Starts the command as a user in `folder` would. */
export function startCli(folder: string, args: string[], env = {}, stdin: "null" | "piped" = "null") {
  const options = {
    args: ["run", "-A", MAIN, ...args],
    env: { ...NO_HUB_SETTINGS, INIT_CWD: folder, XDG_CACHE_HOME: folder, NO_COLOR: "1", SHARDLAB_DEBUG: "", ...env },
  };
  return new Deno.Command(Deno.execPath(), { ...options, stdin, stdout: "piped", stderr: "piped" }).spawn();
}

export async function runCli(folder: string, args: string[], env = {}) {
  const { code, stdout, stderr } = await startCli(folder, args, env).output();
  return { code, stdout: new TextDecoder().decode(stdout), stderr: new TextDecoder().decode(stderr) };
}
