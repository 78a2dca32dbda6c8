/**
 * Which implementation of WebGPU runs the kernels: the runtime's own, or Dawn, which is Chrome's. Dawn comes as the
 * npm package `webgpu`, and is worth its 130 MB for subgroups and subgroup matrices (tensor cores), which Deno lacks.
 * Node has no WebGPU of its own, so there it is always Dawn.
 */
import { InputError, messageOf } from "../errors.ts";
import { IS_NODE } from "../util/runtime.ts";
import { trackDawnCalls } from "./dawn-calls.ts";
import { environmentChoice, quietenDriver } from "./environment.ts";

interface DawnPackage {
  create(options: string[]): GPU;
  globals: Record<string, unknown>;
}

const DAWN_OPTIONS = [
  // Subgroup matrices are a draft, so Dawn counts them as unsafe. They take f16, which it withholds on NVIDIA's Vulkan.
  "enable-dawn-features=allow_unsafe_apis,vulkan_enable_f16_on_nvidia",
  // Rounded timestamps protect a browser from timing attacks, and would blur our profiles.
  "disable-dawn-features=timestamp_quantization",
];

/**
 * Dawn shuts down when the object that `create` returned is garbage-collected, so each thread keeps its own for good.
 */
let dawn: Promise<GPU> | undefined;
let dawnLanguageFeatures: WGSLLanguageFeatures | undefined;

export function usesDawn(): boolean {
  return IS_NODE || environmentChoice("SHARDLAB_WEBGPU", ["deno", "dawn"]) === "dawn";
}

/** Deno's own `createComputePipelineAsync` blocks the thread until it is done. */
export function compilesInBackground(): boolean {
  return usesDawn() || !globalThis.process?.versions?.deno;
}

/** What a page knows as `navigator.gpu`. */
export async function webGpu(): Promise<GPU> {
  quietenDriver();
  if (usesDawn()) {
    dawn ??= loadDawn("webgpu");
    return await dawn;
  }
  if (globalThis.navigator?.gpu) return navigator.gpu;
  throw new Error(
    "WebGPU is not available here. Use Deno, Node or a current browser, and open pages over https or on localhost.",
  );
}

/** Whether the WGSL compiler has this extension of the language. Ask only after `webGpu` has resolved. */
export function hasLanguageFeature(name: string): boolean {
  return (dawnLanguageFeatures ?? navigator.gpu.wgslLanguageFeatures)?.has(name) ?? false;
}

/** The package's name is an argument so that Vite, Deno and tsc do not look for it before it is wanted. */
export async function loadDawn(packageName: string): Promise<GPU> {
  const { create, globals }: DawnPackage = await import(/* @vite-ignore */ packageName).catch((error: unknown) => {
    const [need, otherwise] = IS_NODE
      ? ["In Node, Shardlab runs on Dawn", "."]
      : ['SHARDLAB_WEBGPU is "dawn"', ", or with `npm run setup dawn` in a clone of Shardlab, or unset the variable."];
    throw new InputError(
      `${need}, but the npm package "webgpu" could not be loaded. Install it with \`npm install webgpu\`${otherwise} ` +
        `(${messageOf(error).split("\n")[0]})`,
    );
  });
  // These are the classes and constants, such as GPUBufferUsage, that a browser has as globals.
  Object.assign(globalThis, globals);
  trackDawnCalls(globals);
  const gpu = create(DAWN_OPTIONS);
  dawnLanguageFeatures = gpu.wgslLanguageFeatures;
  return gpu;
}
