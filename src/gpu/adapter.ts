/** The best kernel shapes differ several times over between these three. */
export type AdapterClass = "software" | "apple" | "gpu";

export interface AdapterSummary {
  name: string;
  class: AdapterClass;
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
      "No WebGPU adapter was found. Install or update your GPU's driver. On Linux with no GPU, " +
        "`npm run setup` installs Mesa's software driver; in a browser, turn on hardware acceleration.",
    );
  }
  return adapter;
}

export function summarize(adapter: GPUAdapter, device: GPUDevice): AdapterSummary {
  const { description, vendor, architecture, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
  const isSoftware = isFallbackAdapter || SOFTWARE_NAMES.test(name);
  return {
    name,
    class: isSoftware ? "software" : /apple/i.test(name) ? "apple" : "gpu",
    features: [...adapter.features].sort(),
    maxBindingBytes: Math.min(device.limits.maxStorageBufferBindingSize, device.limits.maxBufferSize),
  };
}
