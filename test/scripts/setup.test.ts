// Runs the set-up script in a toy project whose PATH holds only stand-ins, so nothing real is ever installed.
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import process from "node:process";
import { beforeEach, describe, expect, test } from "vitest";

let project: string;

beforeEach(() => {
  project = mkdtempSync(join(tmpdir(), "shardlab setup "));
  cpSync(new URL("../../scripts", import.meta.url), join(project, "scripts"), { recursive: true });
  writeLock("package-lock.json", "1.0.0");
  writeLock("node_modules/.package-lock.json", "1.0.0");
  write("node_modules/zod/index.js", "");
  return () => rmSync(project, { recursive: true });
});

function write(path: string, text: string): void {
  mkdirSync(dirname(join(project, path)), { recursive: true });
  writeFileSync(join(project, path), text, { mode: 0o755 });
}

function writeLock(path: string, version: string): void {
  const packages = { "": { dependencies: { zod: version } }, "node_modules/zod": { version } };
  write(path, JSON.stringify({ packages }));
}

/** Puts programs on the PATH that only print how they were called. */
function standIn(...names: string[]): void {
  for (const name of names) write(`bin/${name}`, `#!/bin/sh\necho "ran ${name} $*"\n`);
}

function setUp(parts: string[], env: Record<string, string> = {}) {
  const { status, stdout, stderr } = spawnSync(process.execPath, ["run", "-A", "scripts/setup.js", ...parts], {
    cwd: project,
    env: { HOME: project, PATH: join(project, "bin"), XDG_DATA_DIRS: project, ...env },
    encoding: "utf8",
  });
  expect(stdout).toBe("");
  return { status, stderr };
}

describe.runIf(process.platform === "linux")("set-up", () => {
  test("is silent when nothing is missing", () => {
    standIn("npm", "apt-get", "chromium", "firefox");
    expect(setUp(["packages", "browser"])).toEqual({ status: 0, stderr: "" });
  });

  test("updates the packages when the lock file changes", () => {
    standIn("npm");
    writeLock("package-lock.json", "2.0.0");
    expect(setUp(["packages"]).stderr).toContain("ran npm install --no-save");
  });

  test("installs Dawn only when asked, and then keeps it through an update", () => {
    standIn("npm");
    write("package.json", JSON.stringify({ type: "module", peerDependencies: { webgpu: "^0.6.2" } }));
    const withDawn = "ran npm install --no-save --save-dev webgpu@^0.6.2";
    expect(setUp(["dawn"]).stderr).toContain(withDawn);
    writeLock("package-lock.json", "2.0.0");
    expect(setUp(["packages"]).stderr).not.toContain("webgpu");
    write("node_modules/webgpu/index.js", "");
    expect(setUp(["packages"]).stderr).toContain(withDawn);
  });

  test("installs the packages in a fresh clone", () => {
    standIn("npm");
    rmSync(join(project, "node_modules"), { recursive: true });
    expect(setUp(["packages"]).stderr).toContain("ran npm ci");
  });

  test("does not let Deno install over npm's packages", () => {
    writeLock("package-lock.json", "2.0.0");
    expect(setUp(["packages"])).toEqual({ status: 1, stderr: expect.stringContaining('Run "npm install"') });
    expect(existsSync(join(project, "node_modules/.deno"))).toBe(false);
  });

  test("installs a browser as root, and otherwise prints the command", () => {
    standIn("apt-get", "env", "sudo");
    const { stderr } = setUp(["browser"]);
    expect(stderr).not.toContain("ran sudo");
    expect(stderr).toMatch(process.getuid?.() === 0 ? /ran env .*install.* chromium/ : "sudo apt-get install chromium");
  });

  test("leaves the user's choice of driver alone, even a broken one", () => {
    standIn("apt-get", "env");
    expect(setUp(["driver"], { VK_ICD_FILENAMES: "/nonexistent" })).toEqual({ status: 0, stderr: "" });
  });

  test("reports a wrong CHROME_PATH, and fails for it only as a full set-up", () => {
    standIn("chromium");
    const env = { CHROME_PATH: "/nonexistent", VK_ICD_FILENAMES: "/nonexistent" };
    expect(setUp(["browser"], env)).toEqual({ status: 0, stderr: expect.stringContaining("CHROME_PATH") });
    expect(setUp([], env).status).toBe(1);
  });
});
