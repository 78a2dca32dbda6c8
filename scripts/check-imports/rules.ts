import { posix } from "node:path";
import { scan } from "./scan.ts";

const DEMO = "demo/";
const EXAMPLES = "examples/";
const PUBLIC_API = "src/index.ts";
/** What users import, and the file that each name stands for. */
const ENTRY_POINTS = new Map([
  ["shardlab", PUBLIC_API],
  ["shardlab/extend", "src/extend.ts"],
  ["shardlab/nn", "src/nn.ts"],
]);

/** From the top down. A part may import the rows below its own, but not its neighbours in the row. */
const LAYERS = [
  [DEMO, EXAMPLES],
  ["src/cli/"],
  [...ENTRY_POINTS.values()],
  ["src/extend/"],
  ["src/bench/", "src/planner/"],
  ["src/checks/"],
  ["src/recipes/"],
  ["src/train/"],
  ["src/families.ts"],
  ["src/tasks/"],
  ["src/parallel/", "src/models/"],
  ["src/nn/", "src/optim/"],
  ["src/data/"],
  ["src/graph/"],
  ["src/io/"],
  ["src/kernels/"],
  ["src/gpu/"],
  ["src/fields.ts"],
  ["src/util/", "src/errors.ts", "src/version.ts"],
];

/** Everything else must also run in a browser. */
const MAY_USE_DENO = ["src/cli/", "src/io/store/file-lock.ts", "src/gpu/environment.ts"];

/** What a file does against the layering. `path` is relative to the repository, with forward slashes. */
export function findViolations(path: string, source: string): string[] {
  const part = partOf(path);
  if (!part) return [`${path}: is in no layer; move it, or add a layer to scripts/check-imports/rules.ts`];

  const { references, denoLines, syntaxErrors } = scan(path, source);
  const violations = syntaxErrors.map((message) => `${path}: ${message}`);
  for (const { specifier, line } of references) {
    const target = targetOf(specifier, path);
    if (part === EXAMPLES && !ENTRY_POINTS.has(specifier) && !specifier.startsWith("node:")) {
      violations.push(`${path}:${line}: imports ${specifier}, but an example may use only the package's entry points`);
      continue;
    }
    const fault = target && importFault(part, target);
    if (fault) violations.push(`${path}:${line}: imports ${target}, but ${fault}`);
  }
  if (!MAY_USE_DENO.some((allowed) => contains(allowed, path))) {
    violations.push(...denoLines.map((line) => `${path}:${line}: only ${MAY_USE_DENO.join(" and ")} may use Deno`));
  }
  return violations;
}

/** The repository file that a specifier names, or nothing for a package. */
export function targetOf(specifier: string, importer: string): string | undefined {
  if (!specifier.startsWith(".")) return ENTRY_POINTS.get(specifier);
  // A query such as "?worker" tells Vite how to load the file.
  return posix.join(posix.dirname(importer), specifier.replace(/\?.*/, ""));
}

function importFault(part: string, target: string): string | undefined {
  const targetPart = partOf(target);
  if (targetPart === part) return undefined;
  if (!targetPart) {
    // Data, such as package.json or the corpus, belongs to no layer.
    const isCode = target.startsWith("src/") || /\.[cm]?[jt]sx?$/.test(target);
    return isCode ? "that is in no layer" : undefined;
  }
  if (part === DEMO) return targetPart === PUBLIC_API ? undefined : `the demo may use only ${PUBLIC_API}`;
  return depthOf(targetPart) > depthOf(part) ? undefined : `${targetPart} is not below ${part}`;
}

function partOf(path: string): string | undefined {
  return LAYERS.flat().find((part) => contains(part, path));
}

function depthOf(part: string): number {
  return LAYERS.findIndex((row) => row.includes(part));
}

function contains(part: string, path: string): boolean {
  return part.endsWith("/") ? path.startsWith(part) : path === part;
}
