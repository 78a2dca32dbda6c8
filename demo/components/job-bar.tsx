import type { ComponentChildren, VNode } from "preact";
import type { Job } from "../engine/job.ts";
import type { Problem } from "../shell/problem.ts";
import { webGpu } from "../shell/webgpu.ts";
import { Button } from "./button.tsx";
import { Notice } from "./notice.tsx";

interface Props {
  job: Pick<Job<unknown>, "status" | "isBusy" | "problem" | "giveWay">;
  /** By each button's label. The first is the main one. */
  actions: Record<string, () => unknown>;
  isEnabled?: boolean;
  /** The job's problem, if its view knows more of it than the job does. */
  problem?: Problem;
  note: ComponentChildren;
}

export function JobBar({ job, actions, isEnabled = true, problem = job.problem.value, note }: Props): VNode {
  const canStart = isEnabled && !job.isBusy.value && !webGpu.obstacle;
  return (
    <>
      <section class="panel transport" aria-label="Run">
        <div class="row">
          {Object.entries(actions).map(([label, action], index) => (
            <Button key={label} kind={index === 0 ? "primary" : undefined} isEnabled={canStart} onPress={action}>
              {label}
            </Button>
          ))}
          <Button isEnabled={job.isBusy.value} onPress={() => job.giveWay()}>
            Stop
          </Button>
          <p role="status">{isEnabled ? job.status : "These settings cannot run."}</p>
          <p class="note">{note}</p>
        </div>
      </section>
      <Notice problem={problem} />
    </>
  );
}
