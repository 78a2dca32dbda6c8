import type { Shader } from "../gpu/gpu.ts";
import { type Access, type Binding, ceilDiv, type Element, type Grid, type Kernel, NONE } from "./kernel.ts";

/**
 * What a store adds to its value: the element it replaces ("self"), or that of a second buffer ("addend").
 * This is how any kernel accumulates a gradient or adds a residual without knowing it.
 */
export type StoreSum = "self" | "addend";

const WGSL_TYPES: Record<Element, string> = { quads: "vec4f", floats: "f32", ints: "u32" };
const MAX_WORKGROUPS_PER_AXIS = 65535;

const PRELUDE = /* wgsl */ `
  const NONE = ${NONE}u;
  // Stands in for minus infinity, which shader compilers may assume never occurs.
  const FLOOR = -1e30;
  fn ceil_div(value: u32, divisor: u32) -> u32 { return (value + divisor - 1) / divisor; }
  fn sum4(quad: vec4f) -> f32 { return (quad.x + quad.y) + (quad.z + quad.w); }
  fn columns_of(quad: u32) -> vec4u { return 4 * quad + vec4u(0, 1, 2, 3); }
  // Zeroes the lanes of a row's last quad that lie past its width.
  fn trim(value: vec4f, quad: u32, width: u32) -> vec4f {
    return select(vec4f(0), value, columns_of(quad) < vec4u(width));
  }`;

export function parseBinding(binding: Binding): { access: Access; element: Element } {
  const [access, element] = binding.split(" ") as [Access, Element];
  return { access, element };
}

/** The kernel's buffers in binding order. */
export function boundBuffers(kernel: Kernel): [string, Binding][] {
  return Object.entries(kernel.buffers).filter((entry): entry is [string, Binding] => entry[1] !== undefined);
}

/** The whole shader. Binding 0 is `params`; then come the buffers, each followed by its addend if it has one. */
export function shaderOf(kernel: Kernel, sums: Record<string, StoreSum | undefined> = {}): Shader {
  const bindings: GPUBufferBindingType[] = ["uniform"];
  const lines = [paramsStruct(kernel), "@group(0) @binding(0) var<uniform> params: Params;"];
  const declare = (name: string, type: string, isWritten: boolean): void => {
    const mode = isWritten ? "read_write" : "read";
    lines.push(`@group(0) @binding(${bindings.length}) var<storage, ${mode}> ${name}: array<${type}>;`);
    bindings.push(isWritten ? "storage" : "read-only-storage");
  };
  for (const [name, binding] of boundBuffers(kernel)) {
    const { access, element } = parseBinding(binding);
    declare(`${name}_buffer`, WGSL_TYPES[element], access !== "read");
    if (sums[name] === "addend") declare(`${name}_addend`, WGSL_TYPES[element], false);
    lines.push(...accessors(name, access, WGSL_TYPES[element], sums[name]));
  }
  const source = indent([...lines, PRELUDE, kernel.code(), entryPoint(kernel.grid)].join("\n"));
  return { name: kernel.name, source, bindings };
}

/** The only code that knows how values are laid out in a buffer. */
function accessors(name: string, access: Access, type: string, sum: StoreSum | undefined): string[] {
  const extra = sum ? ` + ${name}_${sum === "self" ? "buffer" : "addend"}[index]` : "";
  const load = `fn load_${name}(index: u32) -> ${type} { return ${name}_buffer[index]; }`;
  const store = `fn store_${name}(index: u32, value: ${type}) { ${name}_buffer[index] = value${extra}; }`;
  return { read: [load], write: [store], update: [load, store] }[access];
}

function paramsStruct({ sizes, scalars = {} }: Kernel): string {
  const integers = ["tasks", ...Object.keys(sizes)].map((name) => `${name}: u32`);
  const floats = Object.keys(scalars).map((name) => `${name}: f32`);
  return `struct Params { ${[...integers, ...floats].join(", ")} }`;
}

/** The contents of `params`. */
export function paramsOf({ grid, sizes, scalars = {} }: Kernel): Uint32Array {
  const floatBits = new Uint32Array(new Float32Array(Object.values(scalars)).buffer);
  return new Uint32Array([grid.tasks, ...Object.values(sizes), ...floatBits]);
}

/** Workgroup counts, folded into two axes when one cannot hold them. */
export function workgroupsOf({ tasks, team, workgroupSize }: Grid): [number, number] {
  const workgroups = ceilDiv(tasks * team, workgroupSize);
  const rows = ceilDiv(workgroups, MAX_WORKGROUPS_PER_AXIS);
  return [ceilDiv(workgroups, rows), rows];
}

function entryPoint({ team, workgroupSize }: Grid): string {
  return /* wgsl */ `
    const TEAM = ${team}u;
    var<private> lane = 0u;

    @compute @workgroup_size(${workgroupSize})
    fn main(
      @builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) local: u32
    ) {
      let workgroup = id.y * grid.x + id.x;
      ${team === 1 ? `let task = workgroup * ${workgroupSize} + local;` : "let task = workgroup;\nlane = local;"}
      if (task < params.tasks) { run(task); }
    }`;
}

/** Pieces arrive with the indentation of the TypeScript around them; people read the result. */
function indent(source: string): string {
  let depth = 0;
  const lines = source.split("\n").map((raw) => {
    const line = raw.trim();
    if (/^[})]/.test(line)) depth--;
    const indented = line && "  ".repeat(Math.max(depth, 0)) + line;
    if (/[{(]$/.test(line)) depth++;
    return indented;
  });
  return lines.join("\n").replace(/\n{3,}/g, "\n\n");
}
