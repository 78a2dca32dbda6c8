import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";

/** Runs the installed command with a plugin that changes the device in each worker. */
function trainWith(fault: string) {
  const cwd = mkdtempSync(join(tmpdir(), "last-words-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  writeFileSync(join(cwd, "fault.js"), `GPUAdapter.prototype.requestDevice = () => { ${fault} };`);
  writeFileSync(join(cwd, "text.txt"), "Call me Ishmael. ".repeat(200));
  const bin = join(import.meta.dirname, "../../scripts/bin.js");
  const args = [bin, "--plugin", "fault.js", "train", "mini-llama", "data.path=text.txt", "--out", "whale"];
  return spawnSync("node", args, { cwd, encoding: "utf8" });
}

test("when Deno dies as it does in a panic, the command says what that means and how to resume", () => {
  const { status, stderr } = trainWith(
    `Deno.dlopen("libc.so.6", { _exit: { parameters: ["i32"], result: "void" } }).symbols._exit(1);`,
  );
  expect(status).toBe(1);
  expect(stderr).toMatch(/the GPU device was lost.*\n.*repeat the command with --out whale/);
});
