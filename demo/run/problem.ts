import { InputError } from "../../src/index.ts";

/** Why the page cannot train, in words for a visitor. */
export interface Problem {
  title: string;
  /** The underlying error's own message. */
  cause?: string;
  advice: string;
}

/** Asked on arrival, so that nobody has to press Start to learn that it cannot work. */
export async function findWebGpuProblem(): Promise<Problem | undefined> {
  if (!isSecureContext) {
    return {
      title: "WebGPU needs a secure address",
      advice: "Browsers hide WebGPU from pages served over plain http. Open this page over https, or on localhost.",
    };
  }
  if (!navigator.gpu) {
    return {
      title: "This browser has no WebGPU",
      advice:
        "Shardlab runs on WebGPU. Open this page in a current Chrome, Edge, Safari or Firefox. " +
        "In Firefox you may also need to turn on dom.webgpu.enabled in about:config.",
    };
  }
  const adapter = await navigator.gpu.requestAdapter().catch(() => null);
  if (!adapter) {
    return {
      title: "WebGPU found no adapter",
      advice:
        "Turn on graphics acceleration in the browser's settings, update your GPU's driver, and reload. " +
        "In Chrome on Linux you may also need to turn on chrome://flags/#enable-unsafe-webgpu.",
    };
  }
  return undefined;
}

export function problemOf(error: unknown): Problem {
  const cause = error instanceof Error ? error.message : String(error);
  if (error instanceof InputError) {
    return {
      title: "These settings cannot be trained",
      cause,
      advice: "Correct the page's address, or remove all that follows its question mark.",
    };
  }
  return {
    title: "The run failed",
    cause,
    advice: "Press Start to begin a new run. If it fails again, close other tabs that use the GPU and reload the page.",
  };
}
