import process from "node:process";
import { createInterface } from "node:readline";
import { findProgram, run } from "./programs.js";

export function hasApt() {
  return process.platform === "linux" && findProgram("apt-get") !== undefined;
}

/**
 * Installs Debian or Ubuntu packages as root, or with sudo once the user agrees. Otherwise prints the command.
 * @param {string} what what the packages provide, for the messages
 * @param {string[]} packages
 * @returns {Promise<boolean>} whether they were installed
 */
export async function aptInstall(what, packages) {
  const command = `sudo apt-get install ${packages.join(" ")}`;
  const isRoot = process.getuid?.() === 0;
  if (isRoot || (await confirm(`Shardlab needs ${what}. Run "${command}"?`))) {
    console.error(`Installing ${what}: ${packages.join(" ")}`);
    const apt = [...(isRoot ? [] : ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"];
    // One unreachable source fails the update, yet the install may well work.
    run([...apt, "update"]);
    // A machine that has just booted is often still updating itself, so wait for its lock.
    if (run([...apt, "-o", "DPkg::Lock::Timeout=120", "install", "--no-install-recommends", ...packages])) return true;
  }
  console.error(`Shardlab needs ${what}. Install it with:\n  ${command}`);
  return false;
}

/**
 * Asks on the terminal. With no terminal the answer is no.
 * @param {string} question
 * @returns {Promise<boolean>}
 */
async function confirm(question) {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return false;
  // Leaving line editing to the terminal keeps Ctrl-C a signal, which stops the whole command.
  const lines = createInterface({ input: process.stdin, terminal: false });
  process.stderr.write(`${question} [y/N] `);
  const { value: answer = "" } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  return /^y(es)?$/i.test(answer.trim());
}
