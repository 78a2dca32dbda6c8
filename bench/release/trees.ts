// Loads the public API of two versions of Shardlab side by side.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import * as thisTree from "../../src/index.ts";

export const RELEASE_COMMIT = "c1ce151";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The release's API is a part of this tree's, and the measures use only that part. */
export type Tree = typeof thisTree;

/** Gives `use` the release and then this tree. Without a `checkout`, the release is unpacked into a temporary folder. */
export async function withTrees(checkout: string | undefined, use: (trees: Tree[]) => Promise<void>): Promise<void> {
  const folder = checkout === undefined ? await Deno.makeTempDir({ prefix: "shardlab-release-" }) : resolve(checkout);
  try {
    if (checkout === undefined) await unpackRelease(folder);
    const missing = ["src/index.ts", "node_modules"].find((path) => !existsSync(join(folder, path)));
    if (missing) throw new thisTree.InputError(`${folder} has no ${missing}. Give a checkout in which npm ci has run.`);
    await use([await import(pathToFileURL(join(folder, "src/index.ts")).href), thisTree]);
  } finally {
    if (checkout === undefined) await Deno.remove(folder, { recursive: true });
  }
}

/** The copy borrows this tree's packages, which saves installing them again. */
async function unpackRelease(folder: string): Promise<void> {
  const archive = join(folder, "release.tar");
  await run("git", ["archive", "--output", archive, RELEASE_COMMIT, "src", "package.json"], ROOT);
  await run("tar", ["-xf", "release.tar"], folder);
  await Deno.symlink(join(ROOT, "node_modules"), join(folder, "node_modules"), { type: "junction" });
}

async function run(program: string, args: string[], cwd: string): Promise<void> {
  const { success, stderr } = await new Deno.Command(program, { args, cwd }).output();
  if (success) return;
  const reason = new TextDecoder().decode(stderr).trim();
  throw new thisTree.InputError(
    `${program} could not unpack ${RELEASE_COMMIT} (${reason}). Give --release a checkout.`,
  );
}
