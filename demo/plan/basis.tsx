import type { VNode } from "preact";

/** Says whether a figure is counted from the trace, or comes from the model of the hardware. */
export function Basis({ isExact }: { isExact?: boolean }): VNode {
  return <small class={isExact ? "basis" : "basis modelled"}>{isExact ? "exact" : "modelled"}</small>;
}
