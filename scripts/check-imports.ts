// Checks that src/, demo/ and examples/ keep to the layering in check-imports/rules.ts.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { findViolations } from "./check-imports/rules.ts";

const root = fileURLToPath(new URL("..", import.meta.url));

const violations = ["src", "demo", "examples"]
  .filter((folder) => existsSync(join(root, folder)))
  .flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true, encoding: "utf8" }).map((name) => join(folder, name)),
  )
  .filter((path) => /\.[cm]?[jt]sx?$/.test(path))
  .flatMap((path) => findViolations(path.replaceAll("\\", "/"), readFileSync(join(root, path), "utf8")));

for (const violation of violations) console.error(violation);
process.exitCode = violations.length > 0 ? 1 : 0;
