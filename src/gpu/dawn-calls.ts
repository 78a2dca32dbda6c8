/**
 * Keeps track of the calls to Dawn that are under way in this thread. Dawn aborts the whole process if a thread ends
 * while one of its promises is pending, as happens when one rank fails while another is compiling. So before a worker
 * ends, it lets those calls finish and makes no more.
 */

/** The asynchronous methods that Shardlab calls, by class. */
const ASYNCHRONOUS = {
  GPU: ["requestAdapter"],
  GPUAdapter: ["requestDevice"],
  GPUDevice: ["createComputePipelineAsync", "popErrorScope"],
  GPUBuffer: ["mapAsync"],
};

type Method = (...args: unknown[]) => Promise<unknown>;

const pending = new Set<Promise<unknown>>();
let isEnding = false;

/** `classes` are the package's `globals`. */
export function trackDawnCalls(classes: Record<string, unknown>): void {
  for (const [className, names] of Object.entries(ASYNCHRONOUS)) {
    const { prototype } = classes[className] as { prototype: Record<string, Method> };
    for (const name of names) prototype[name] = tracked(prototype[name]);
  }
}

export function hasDawnCalls(): boolean {
  return pending.size > 0;
}

/** Resolves when this thread may end. A later call to Dawn is never made, and never returns. */
export async function finishDawnCalls(): Promise<void> {
  isEnding = true;
  await Promise.allSettled(pending);
}

function tracked(method: Method): Method {
  return function (this: unknown, ...args) {
    if (isEnding) return new Promise(() => {});
    const call = method.apply(this, args);
    const forget = (): void => void pending.delete(call);
    pending.add(call);
    call.then(forget, forget);
    return call;
  };
}
