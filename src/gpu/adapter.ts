/** The best kernel shapes differ several times over between these three. */
export const ADAPTER_CLASSES = ["gpu", "apple", "software"] as const;

export type AdapterClass = (typeof ADAPTER_CLASSES)[number];

export interface AdapterSummary {
  name: string;
  class: AdapterClass;
  /** Those of the optional features that Shardlab can use. */
  features: string[];
  /** The most that one kernel operand may hold, in bytes. */
  maxBindingBytes: number;
}

const SOFTWARE_NAMES = /llvmpipe|lavapipe|swiftshader|basic render|\bwarp\b/i;

export async function requestAdapter(): Promise<GPUAdapter> {
  if (!globalThis.navigator?.gpu) {
    throw new Error(
      "WebGPU is not available here. Use Deno or a current browser, and open pages over https or on localhost.",
    );
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error(
      "No WebGPU adapter was found. Install or update your GPU's driver. On Linux with no GPU, install Mesa's " +
        "software driver: `sudo apt-get install mesa-vulkan-drivers libvulkan1` on Debian and Ubuntu, or " +
        "`npm run setup` in a clone of Shardlab. In a browser, turn on hardware acceleration.",
    );
  }
  return adapter;
}

export function nameOf({ info: { description, vendor, architecture } }: GPUAdapter): string {
  return description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
}

/** Training by default needs none of these. They serve some rungs of the ladders, and the profiler. */
export function optionalFeatures({ features }: GPUAdapter): GPUFeatureName[] {
  const wanted: GPUFeatureName[] = ["shader-f16", "timestamp-query"];
  // Without subgroup_id, a kernel would have to guess how invocations are dealt into subgroups.
  if (navigator.gpu.wgslLanguageFeatures?.has("subgroup_id")) wanted.push("subgroups");
  return wanted.filter((feature) => features.has(feature));
}

export function summarize(adapter: GPUAdapter, device: GPUDevice): AdapterSummary {
  const name = nameOf(adapter);
  const isSoftware = adapter.info.isFallbackAdapter || SOFTWARE_NAMES.test(name);
  return {
    name,
    class: isSoftware ? "software" : /apple/i.test(name) ? "apple" : "gpu",
    features: optionalFeatures(adapter),
    maxBindingBytes: Math.min(device.limits.maxStorageBufferBindingSize, device.limits.maxBufferSize),
  };
}
