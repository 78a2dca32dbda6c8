import { fileURLToPath } from "node:url";

const MAIN = fileURLToPath(new URL("../../src/cli/main.ts", import.meta.url));

/** Starts the command as a user in `folder` would. */
export function startCli(folder: string, args: string[], env = {}) {
  const options = {
    args: ["run", "-A", MAIN, ...args],
    env: { INIT_CWD: folder, XDG_CACHE_HOME: folder, NO_COLOR: "1", SHARDLAB_DEBUG: "", ...env },
  };
  return new Deno.Command(Deno.execPath(), { ...options, stdin: "null", stdout: "piped", stderr: "piped" }).spawn();
}

export async function runCli(folder: string, args: string[], env = {}) {
  const { code, stdout, stderr } = await startCli(folder, args, env).output();
  return { code, stdout: new TextDecoder().decode(stdout), stderr: new TextDecoder().decode(stderr) };
}
