import type { VNode } from "preact";
import type { Phase, Run } from "../run/run.ts";
import { LayoutPicker } from "./layout-picker.tsx";

/** No numbers here: a screen reader announces every change to this line. */
const STATUS: Record<Phase, string> = {
  idle: "Ready.",
  preparing: "Preparing kernels…",
  training: "Training…",
  stopping: "Stopping…",
  stopped: "Stopped. Start continues this run.",
  finished: "Finished. Start begins a new run.",
  failed: "Failed.",
};

/** The buttons use aria-disabled, since `disabled` would drop the keyboard's focus from the one just pressed. */
export function Controls({ run }: { run: Run }): VNode {
  return (
    <div class="controls">
      <button type="button" aria-disabled={!run.canStart.value} onClick={() => run.start()}>
        Start
      </button>
      <button type="button" aria-disabled={!run.canStop.value} onClick={() => run.stop()}>
        Stop
      </button>
      <LayoutPicker run={run} />
      <p role="status">{STATUS[run.phase.value]}</p>
    </div>
  );
}
