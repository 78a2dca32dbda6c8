/**
 * WebGPU cannot free a command encoder or a pass by hand. In Deno each holds a few kilobytes outside the JavaScript
 * heap, which only a full garbage collection gives back. V8 does not see those bytes, and a step makes so little other
 * garbage that it may not start one for thousands of steps. So the queue asks for one now and then.
 */

let collect: (() => void) | undefined;

/** In a browser this does nothing, since a page cannot ask. */
export function collectGarbage(): void {
  const { process } = globalThis;
  if (!process?.versions?.deno) return;
  if (!collect) {
    // The flag gives a function `gc` to contexts that are made after it is set.
    process.getBuiltinModule("node:v8").setFlagsFromString("--expose-gc");
    collect = process.getBuiltinModule("node:vm").runInNewContext("gc") as () => void;
  }
  collect();
}
