/** Runs scripts under a current Node and Dawn, in a project where the package is installed. */
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { findBrowser } from "../../scripts/setup/browser.js";
import { findNode, NODE_ADVICE } from "../../scripts/setup/node.js";
import { output, repository } from "./install.ts";

export function currentNode(): string {
  const node = findNode();
  if (!node) throw new Error(NODE_ADVICE);
  return node;
}

/** Dawn refuses the lavapipe of some distributions, so on Linux it gets the SwiftShader that comes with the browser. */
function driverForDawn(): Record<string, string> {
  if (process.platform !== "linux") return {};
  const browser = findBrowser();
  const folders = [
    ...(browser ? [dirname(realpathSync(browser))] : []),
    "/usr/lib/chromium",
    "/usr/lib64/chromium-browser",
  ];
  const driver = folders.map((folder) => join(folder, "vk_swiftshader_icd.json")).find(existsSync);
  return driver ? { VK_ICD_FILENAMES: driver, VK_DRIVER_FILES: driver } : {};
}

/** Adds Dawn to the project if it is not there, and gives the command and the variables that run a script on it. */
export async function nodeOnDawn(app: string): Promise<{ node: string; env: Record<string, string> }> {
  if (!existsSync(join(app, "node_modules/webgpu"))) {
    const { peerDependencies } = JSON.parse(readFileSync(join(repository, "package.json"), "utf8"));
    await output(app, [
      "npm",
      "install",
      "--prefer-offline",
      "--no-audit",
      "--no-fund",
      `webgpu@${peerDependencies.webgpu}`,
    ]);
  }
  return { node: currentNode(), env: driverForDawn() };
}

/** The standard output of `node ARGS` in the project `app`. It must succeed, and exit by itself. */
export async function outputInNode(app: string, ...args: string[]): Promise<string> {
  const { node, env } = await nodeOnDawn(app);
  return await output(app, [node, ...args], env);
}
