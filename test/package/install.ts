/** Makes the package, and installs it, as a user would. Nothing is written into the repository. */
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

export const repository = fileURLToPath(new URL("../..", import.meta.url));

/** A user's shell has none of what `npm test` and Vitest put in the environment. */
function userEnvironment(): Record<string, string> {
  const added = /^(npm_(?!config_(registry|cache|userconfig)$)|NODE_ENV$|INIT_CWD$|VITEST|SHARDLAB_DEBUG$)/;
  const kept = Object.entries(Deno.env.toObject()).filter(([name]) => !added.test(name));
  const folders = (process.env.PATH ?? "").split(":").filter((folder) => !folder.includes("node_modules/.bin"));
  return { ...Object.fromEntries(kept), PATH: folders.join(":"), NO_COLOR: "1" };
}

export function start(cwd: string, [program, ...args]: string[], env: Record<string, string> = {}): Deno.ChildProcess {
  const options = { cwd, args, clearEnv: true, env: { ...userEnvironment(), ...env } };
  return new Deno.Command(program, { ...options, stdin: "null", stdout: "piped", stderr: "piped" }).spawn();
}

export interface Outcome {
  code: number;
  stdout: string;
  stderr: string;
}

export async function run(cwd: string, command: string[], env: Record<string, string> = {}): Promise<Outcome> {
  const { code, stdout, stderr } = await start(cwd, command, env).output();
  return { code, stdout: new TextDecoder().decode(stdout), stderr: new TextDecoder().decode(stderr) };
}

/** The standard output of a command that must succeed. */
export async function output(cwd: string, command: string[], env: Record<string, string> = {}): Promise<string> {
  const { code, stdout, stderr } = await run(cwd, command, env);
  if (code !== 0) throw new Error(`"${command.join(" ")}" exited with ${code}.\n${stdout}${stderr}`);
  return stdout;
}

/** What a clone would hold if the working tree were committed. */
export function copyWorkingTree(to: string): void {
  const args = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
  const paths = execFileSync("git", args, { cwd: repository, encoding: "utf8" }).split("\0");
  for (const path of paths.filter((path) => path && existsSync(join(repository, path)))) {
    cpSync(join(repository, path), join(to, path));
  }
}

/** A clone that borrows the repository's packages. */
export function makeClone(folder: string): void {
  copyWorkingTree(folder);
  symlinkSync(join(repository, "node_modules"), join(folder, "node_modules"));
}

/** Makes an app in `folder` with only the tarball and Vite. */
export async function installTarball(folder: string, tarball: string): Promise<void> {
  const { packages } = JSON.parse(readFileSync(join(repository, "package-lock.json"), "utf8"));
  const manifest = { type: "module", devDependencies: { vite: packages["node_modules/vite"].version } };
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), JSON.stringify(manifest));
  // With the repository's versions, npm finds everything in its cache. It drops the packages that nothing asks for.
  const lock = { lockfileVersion: 3, packages: { ...packages, "": manifest } };
  writeFileSync(join(folder, "package-lock.json"), JSON.stringify(lock));
  await output(folder, ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", tarball]);
}
