/** What this browser can run. It is asked on arrival, so that nobody has to press a button to learn that it cannot. */
import type { Problem } from "./problem.ts";

export const webGpu: { obstacle?: Problem; adapterName?: string; isFast: boolean } = { isFast: false };

export async function probeWebGpu(): Promise<void> {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  if (!adapter) {
    webGpu.obstacle = obstacleIn(navigator.userAgent);
    return;
  }
  const { description, vendor, architecture, isFallbackAdapter } = adapter.info;
  webGpu.adapterName = description || `${vendor} ${architecture}`.trim();
  // Firefox names no adapter, and then the small sizes are the safe ones.
  webGpu.isFast =
    !isFallbackAdapter && webGpu.adapterName !== "" && !/swiftshader|llvmpipe|basic render/i.test(webGpu.adapterName);
}

/** The first that matches is the real browser, since most also name those after them. */
const ADVICE: [RegExp, string][] = [
  [/iPhone|iPad/, "Every browser on an iPhone or iPad gets WebGPU with iOS 26. Update the system."],
  [/Firefox/, "Update Firefox. If that is not enough, set dom.webgpu.enabled to true in about:config and restart it."],
  [/Android/, "Use a current Chrome on Android 12 or later. Some phones' GPUs are not supported."],
  [
    /Linux.*Chrome/,
    "Turn on graphics acceleration in the settings and chrome://flags/#enable-unsafe-webgpu, and restart the browser.",
  ],
  [
    /Chrome/,
    "Update the browser, turn on graphics acceleration in its settings, and restart it. chrome://gpu says what is missing.",
  ],
  [/Safari/, "Safari has WebGPU from version 26. Update it, or use Chrome."],
];

function obstacleIn(userAgent: string): Problem {
  if (!isSecureContext) {
    return {
      title: "WebGPU needs a secure address",
      advice: "Browsers hide WebGPU from pages served over plain http. Open this page over https, or on localhost.",
    };
  }
  const fix =
    ADVICE.find(([browser]) => browser.test(userAgent))?.[1] ?? "Use a current Chrome, Edge, Safari or Firefox.";
  return {
    title: navigator.gpu ? "WebGPU found no adapter" : "This browser has no WebGPU",
    advice: `${fix} Much of the course, Plan, the pipeline schedules under Shard and the kernels' code work without it.`,
  };
}
