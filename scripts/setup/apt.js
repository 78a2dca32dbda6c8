import { readSync } from "node:fs";
import process from "node:process";
import { isatty } from "node:tty";
import { findProgram, run, STDERR } from "./programs.js";

const STDIN = 0;

export function hasApt() {
  return process.platform === "linux" && findProgram("apt-get") !== undefined;
}

/**
 * Installs Debian or Ubuntu packages as root, or with sudo once the user agrees. Otherwise prints the command.
 * @param {string} what what the packages provide, for the messages
 * @param {string[]} packages
 * @returns {boolean} whether they were installed
 */
export function aptInstall(what, packages) {
  const command = `sudo apt-get install ${packages.join(" ")}`;
  const isRoot = process.getuid?.() === 0;
  if (isRoot || confirm(`Shardlab needs ${what}. Run "${command}"?`)) {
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
 */
function confirm(question) {
  if (!isatty(STDIN) || !isatty(STDERR)) return false;
  process.stderr.write(`${question} [y/N] `);
  // A terminal hands over one line per read.
  const line = new Uint8Array(256);
  const answer = new TextDecoder().decode(line.subarray(0, readSync(STDIN, line)));
  return /^y(es)?$/i.test(answer.trim());
}
