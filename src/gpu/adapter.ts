/** Finds an adapter, and works out what kind it is and which optional features it has. */

import { IS_NODE } from "../util/runtime.ts";
import { hasLanguageFeature, usesDawn, webGpu } from "./implementation.ts";

/**
 * Apple's GPUs, other GPUs, and software adapters, which run shaders on the CPU. The kernel variant that is fastest on
 * one class can be several times slower on another.
 */
export const ADAPTER_CLASSES = ["gpu", "apple", "software"] as const;

export type AdapterClass = (typeof ADAPTER_CLASSES)[number];

export interface AdapterSummary {
  name: string;
  class: AdapterClass;
  /** Those of the optional features that Shardlab can use. See `optionalFeatures`. */
  features: string[];
  /** The most that one kernel operand may hold, in bytes. */
  maxBindingBytes: number;
}

/** Whether the adapter's buffers come out of the machine's own memory, as on a CPU and on Apple's chips. */
export function sharesHostMemory(adapter: Pick<AdapterSummary, "class">): boolean {
  return adapter.class !== "gpu";
}

const SOFTWARE_NAMES = /llvmpipe|lavapipe|swiftshader|basic render|\bwarp\b/i;
const UNNAMED = "unnamed adapter";

const SUBGROUP_MATRIX = "chromium-experimental-subgroup-matrix" as GPUFeatureName;
/** Our own names for the square sizes (M = N = K) of subgroup matrix that kernels are written for. */
const SUBGROUP_MATRIX_SIZES = { "subgroup-matrix-8": 8, "subgroup-matrix-16": 16 };

/** One matrix product that a subgroup can do in hardware. The draft is not in WebGPU's types yet. */
interface SubgroupMatrixConfig {
  componentType: string;
  resultComponentType: string;
  M: number;
  N: number;
  K: number;
}

const NO_ADAPTER =
  "No WebGPU adapter was found. Install or update your GPU's driver. On Linux with no GPU, install Mesa's " +
  "software driver: `sudo apt-get install mesa-vulkan-drivers libvulkan1` on Debian and Ubuntu, or " +
  "`npm run setup` in a clone of Shardlab. In a browser, turn on hardware acceleration.";
const NO_ADAPTER_ON_DAWN =
  "Dawn found no WebGPU adapter. It refuses some drivers that Deno accepts, such as lavapipe 22. Update your GPU's " +
  "driver, point VK_ICD_FILENAMES at a newer Vulkan driver, or " +
  (IS_NODE
    ? "run your script in Deno, with `npx deno run -A FILE`."
    : "unset SHARDLAB_WEBGPU to run on Deno's own WebGPU.");

export async function requestAdapter(): Promise<GPUAdapter> {
  const adapter = await (await webGpu()).requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error(usesDawn() ? NO_ADAPTER_ON_DAWN : NO_ADAPTER);
  return adapter;
}

/** Tuned kernels are cached under this name. Dawn has its own shader compiler, so it is part of the name. */
function nameOf({ info: { description, device, vendor, architecture } }: GPUAdapter): string {
  // Dawn's `description` names only the driver. Its `device` is the card, as in "apple-m2-pro".
  if (usesDawn()) return `${device.replace(/-+$/, "") || description} on Dawn`;
  return description || `${vendor} ${architecture}`.trim() || UNNAMED;
}

/**
 * The optional features that the adapter has and Shardlab can use. Training by default needs none of them: they serve
 * some kernel variants, and the profiler. The names are WebGPU's, apart from those for sizes of subgroup matrix. A
 * subgroup is CUDA's warp, and subgroup matrices are WebGPU's way to tensor cores.
 */
export function optionalFeatures(adapter: Pick<GPUAdapter, "features" | "info">): string[] {
  const wanted: GPUFeatureName[] = ["shader-f16", "timestamp-query"];
  // Without subgroup_id, a kernel would have to guess how invocations are dealt into subgroups.
  if (hasLanguageFeature("subgroup_id")) wanted.push("subgroups");
  const sizes = subgroupMatrixSizes(adapter);
  return [...wanted.filter((name) => adapter.features.has(name)), ...(sizes.length ? [SUBGROUP_MATRIX] : []), ...sizes];
}

/** Those of `optionalFeatures` that a device must be asked for. */
export function deviceFeatures(adapter: GPUAdapter): GPUFeatureName[] {
  return optionalFeatures(adapter).filter((name) => !(name in SUBGROUP_MATRIX_SIZES)) as GPUFeatureName[];
}

/** Only products of f16 that are summed in f32 count, since sums in f16 lose too much for training. */
function subgroupMatrixSizes({ features, info }: Pick<GPUAdapter, "features" | "info">): string[] {
  const { subgroupMatrixConfigs } = info as { subgroupMatrixConfigs?: Iterable<SubgroupMatrixConfig> };
  if (!subgroupMatrixConfigs || !features.has(SUBGROUP_MATRIX) || !features.has("shader-f16")) return [];
  const usable = [...subgroupMatrixConfigs].filter(
    ({ componentType, resultComponentType }) => componentType === "f16" && resultComponentType === "f32",
  );
  return Object.entries(SUBGROUP_MATRIX_SIZES)
    .filter(([, size]) => usable.some(({ M, N, K }) => M === size && N === size && K === size))
    .map(([name]) => name);
}

/**
 * Firefox withholds an adapter's name, so there only `isFallbackAdapter` tells a software adapter. A browser that does
 * not set that flag even on its own fallback adapter is caught by comparing the two.
 */
async function isSoftware(adapter: GPUAdapter): Promise<boolean> {
  const name = nameOf(adapter);
  if (adapter.info.isFallbackAdapter || SOFTWARE_NAMES.test(name)) return true;
  if (name !== UNNAMED) return false;
  const fallback = await (await webGpu()).requestAdapter({ forceFallbackAdapter: true });
  return fallback !== null && !fallback.info.isFallbackAdapter && abilitiesOf(fallback) === abilitiesOf(adapter);
}

function abilitiesOf({ features, limits }: GPUAdapter): string {
  const abilities = [...features];
  // The limits are getters of a prototype, which `Object.entries` would miss.
  for (const name in limits) abilities.push(`${name} ${limits[name as keyof GPUSupportedLimits]}`);
  return abilities.sort().join();
}

export async function summarize(adapter: GPUAdapter, device: GPUDevice): Promise<AdapterSummary> {
  const name = nameOf(adapter);
  return {
    name,
    class: (await isSoftware(adapter)) ? "software" : /apple/i.test(name) ? "apple" : "gpu",
    features: optionalFeatures(adapter),
    maxBindingBytes: Math.min(device.limits.maxStorageBufferBindingSize, device.limits.maxBufferSize),
  };
}
