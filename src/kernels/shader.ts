/**
 * Turns a kernel into a whole WGSL shader. A kernel defines only `fn run(task: u32)`, and this file writes the rest:
 *
 *   struct Params            the kernel's sizes and scalars, which arrive in a small constant buffer (a uniform)
 *   @binding ...             a declaration for each buffer
 *   load_NAME, store_NAME    the only code that touches those buffers
 *   PRELUDE                  a few helpers that every kernel may use
 *   fn run                   the kernel's own code
 *   fn main                  the entry point, which works out its task and calls `run`
 *
 * Since all loads and stores are written here, any kernel can read bf16, fp8 or quantized weights, read from a texture
 * copy, or add to its output instead of overwriting it, with no code of its own. `shardlab kernels` writes out the
 * finished shaders.
 */
import type { BindingType, Shader } from "../gpu/compiler.ts";
import { TEXTURE_FORMATS, TEXTURE_WIDTH } from "../gpu/texture-copy.ts";
import { ceilDiv, evenPart, type Range, range } from "../util/math.ts";
import { type Access, type Element, type Grid, type Kernel, NONE } from "./kernel.ts";
import { STORAGE, type StoredType } from "./storage/formats.ts";
import { dequantizingLoad, isQuantized } from "./storage/quantized.ts";

/** How one of a kernel's buffers is wired up for a launch. */
export interface Wiring {
  name: string;
  access: Access;
  element: Element;
  /**
   * Where loaded values come from: a buffer of their own, a texture copy of one ("texture"), or the very buffer that is
   * written ("self"). A "write" buffer that has a source adds it to whatever it stores. With such an accumulating
   * store, any kernel can add to a gradient, or add a residual, without knowing it.
   */
  from?: "buffer" | "texture" | "self";
  /** The types in which the loaded quads and the stored quads are kept in memory. The default is f32. */
  sourceType?: StoredType;
  targetType?: StoredType;
}

const WGSL_TYPES: Record<Element, string> = { quads: "vec4f", floats: "f32", ints: "u32" };
/** WebGPU's limit on the workgroups along one axis of a dispatch. */
const MAX_WORKGROUPS = 65535;

/**
 * A workaround for a memory leak in lavapipe 22. That driver tries compiling the values of up to four uniforms into a
 * shader, and means to give up unless the code halves. But it mistakes code that has grown, as a product with 32 does
 * by becoming a shift, for code that has halved. It then compiles the shader again for every dispatch, and never frees
 * the copies (see bench/memory/lavapipe-leak.js).
 *
 * So `params` begins with four words that are always zero, and each shader tests those first. Compiling them in can
 * only shorten that test, so lavapipe gives up. They must be scalars, since taking a vector apart would add code.
 */
const DECOYS = range(4).map((index) => `decoy_${index}`);

/**
 * A subgroup matrix must be loaded from the same offset in all of a subgroup's invocations. The compiler cannot see
 * that an offset made from the subgroup's index is such, so its check is turned off.
 */
const SUBGROUP_MATRIX_DIRECTIVES = [
  "enable chromium_experimental_subgroup_matrix;",
  "diagnostic(off, chromium.subgroup_matrix_uniformity);",
];

const PRELUDE = /* wgsl */ `
  const NONE = ${NONE}u;
  // Stands in for minus infinity, which shader compilers may assume never occurs.
  const FLOOR = -1e30;
  fn ceil_div(value: u32, divisor: u32) -> u32 { return (value + divisor - 1) / divisor; }
  fn sum4(quad: vec4f) -> f32 { return (quad.x + quad.y) + (quad.z + quad.w); }
  // The four columns of a row that its quad number "quad" holds.
  fn columns_of(quad: u32) -> vec4u { return 4 * quad + vec4u(0, 1, 2, 3); }
  // Zeroes the padding: those numbers of a row's last quad that lie past the row's width.
  fn trim(value: vec4f, quad: u32, width: u32) -> vec4f {
    return select(vec4f(0), value, columns_of(quad) < vec4u(width));
  }`;

/** The whole shader. Binding 0 is `params`. Each wiring follows with its source and its target, if it has them. */
export function shaderOf(kernel: Kernel, wirings: readonly Wiring[]): Shader {
  const bindings: BindingType[] = ["uniform"];
  const lines = [...directives(kernel), paramsStruct(kernel), "@group(0) @binding(0) var<uniform> params: Params;"];
  const declare = (type: BindingType, variable: string): void => {
    lines.push(`@group(0) @binding(${bindings.length}) var${variable};`);
    bindings.push(type);
  };
  for (const wiring of wirings) {
    const { name, access, element, from, sourceType = "f32", targetType = "f32" } = wiring;
    const arrayOf = (type: StoredType): string =>
      `array<${element === "quads" ? STORAGE[type].stored : WGSL_TYPES[element]}>`;
    const format = TEXTURE_FORMATS[STORAGE[sourceType].storedBytes];
    if (from === "buffer") declare("read-only-storage", `<storage, read> ${name}_in: ${arrayOf(sourceType)}`);
    if (from === "texture") declare({ texture: format }, ` ${name}_in: texture_storage_2d<${format}, read>`);
    if (access !== "read") declare("storage", `<storage, read_write> ${name}_out: ${arrayOf(targetType)}`);
    lines.push(...accessors(wiring));
  }
  const types = new Set(wirings.flatMap(({ sourceType = "f32", targetType = "f32" }) => [sourceType, targetType]));
  const conversions = [...types].flatMap((type) => STORAGE[type].conversions ?? []);
  const source = indent([...lines, ...conversions, PRELUDE, kernel.code(), entryPoint(kernel)].join("\n"));
  return { name: kernel.name, source, bindings };
}

/** Defines `load_NAME` and `store_NAME`. This is the only code that knows how values are laid out in memory. */
function accessors({ name, access, element, from, sourceType = "f32", targetType = "f32" }: Wiring): string[] {
  const type = WGSL_TYPES[element];
  const texel = `textureLoad(${name}_in, vec2u(index & ${TEXTURE_WIDTH - 1}, index >> ${Math.log2(TEXTURE_WIDTH)}))`;
  const channels = { 16: "", 8: ".xy", 4: ".x" }[STORAGE[sourceType].storedBytes];
  const places = { buffer: `${name}_in[index]`, texture: texel + channels, self: `${name}_out[index]` };
  if (from && isQuantized(sourceType)) {
    return [
      `fn word_of_${name}(index: u32) -> u32 { return ${places[from]}; }`,
      `fn load_${name}(index: u32) -> vec4f {\n${dequantizingLoad(sourceType, `word_of_${name}`)}\n}`,
    ];
  }
  const loaded = from && (sourceType === "f32" ? places[from] : `from_${sourceType}(${places[from]})`);
  const total = from && access === "write" ? `value + load_${name}(index)` : "value";
  const stored = targetType === "f32" ? total : `to_${targetType}(${total})`;
  return [
    ...(loaded ? [`fn load_${name}(index: u32) -> ${type} { return ${loaded}; }`] : []),
    ...(access === "read" ? [] : [`fn store_${name}(index: u32, value: ${type}) { ${name}_out[index] = ${stored}; }`]),
  ];
}

function directives({ needs, grid }: Kernel): string[] {
  const usesMatrices = needs?.startsWith("subgroup-matrix");
  return [
    ...(needs === "shader-f16" || usesMatrices ? ["enable f16;"] : []),
    ...(grid.usesSubgroups ? ["enable subgroups;"] : []),
    ...(usesMatrices ? SUBGROUP_MATRIX_DIRECTIVES : []),
  ];
}

function paramsStruct({ sizes, scalars = {} }: Kernel): string {
  const integers = [...DECOYS, "dispatch_start", "tasks", ...Object.keys(sizes)].map((name) => `${name}: u32`);
  const floats = Object.keys(scalars).map((name) => `${name}: f32`);
  return `struct Params { ${[...integers, ...floats].join(", ")} }`;
}

/** The contents of `params`, for a dispatch that starts at this workgroup. */
export function paramsOf({ grid, sizes, scalars = {} }: Kernel, start: number): Uint32Array {
  const floatBits = new Uint32Array(new Float32Array(Object.values(scalars)).buffer);
  return new Uint32Array([...DECOYS.map(() => 0), start, grid.tasks, ...Object.values(sizes), ...floatBits]);
}

/**
 * Cuts a grid's workgroups into dispatches: at least `least`, if there are that many workgroups, and more where
 * WebGPU's limit demands it. Tasks are independent, so the cut changes no bit of the result.
 */
export function dispatchesOf({ tasks, team, workgroupSize }: Grid, least = 1): Range[] {
  const workgroups = ceilDiv(tasks * team, workgroupSize);
  const parts = Math.min(workgroups, Math.max(least, ceilDiv(workgroups, MAX_WORKGROUPS)));
  return range(parts).map((part) => evenPart(workgroups, parts, part));
}

function entryPoint({ grid: { team, workgroupSize, usesSubgroups }, prologue }: Kernel): string {
  const forSubgroups = (text: string): string => (usesSubgroups ? text : "");
  return /* wgsl */ `
    const THREADS_PER_TASK = ${team}u;
    const TEAM = THREADS_PER_TASK; // The name that plugins know it by.
    var<private> lane = 0u;${forSubgroups("\nvar<private> subgroup = 0u;\nvar<private> subgroups = 0u;")}

    @compute @workgroup_size(${workgroupSize})
    fn main(
      @builtin(workgroup_id) id: vec3u,
      @builtin(local_invocation_index) local: u32,${forSubgroups("\n@builtin(subgroup_id) own: u32,\n@builtin(num_subgroups) count: u32,")}
    ) {
      // This is never true. It keeps lavapipe from compiling the shader again for each dispatch.
      if ((${DECOYS.map((name) => `params.${name}`).join(" | ")}) != 0) { return; }

      let workgroup = params.dispatch_start + id.x;${forSubgroups("\nsubgroup = own;\nsubgroups = count;")}
      ${team === 1 ? `let task = workgroup * ${workgroupSize} + local;` : "let task = workgroup;\nlane = local;"}${prologue ? `\n${prologue}` : ""}
      if (task < params.tasks) { run(task); }
    }`;
}

/** Indents a shader afresh for people to read, since its pieces have the indentation of the TypeScript around them. */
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
