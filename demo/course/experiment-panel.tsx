/** A chapter's experiment, in its place in the text: the reader's prediction, the button and the findings. */
import { type Signal, signal } from "@preact/signals";
import { proxy } from "comlink";
import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { Notice } from "../components/notice.tsx";
import type { CourseApi } from "../engine/course-worker.ts";
import { Job } from "../engine/job.ts";
import { startCourseWorker } from "../engine/workers.ts";
import { webGpu } from "../shell/webgpu.ts";
import type { Finding } from "./experiments/finding.ts";
import { Findings } from "./findings.tsx";
import { predictionOf, setDone } from "./progress.ts";

interface Run {
  job: Job<CourseApi>;
  findings: Signal<readonly Finding[]>;
}

/** By chapter. A run goes on while the reader looks at another page. */
const runs = new Map<string, Run>();

function runOf(chapter: string): Run {
  const run = runs.get(chapter) ?? { job: new Job(startCourseWorker), findings: signal([]) };
  runs.set(chapter, run);
  return run;
}

function start(chapter: string): Promise<void> {
  const { job, findings } = runOf(chapter);
  const onFinding = (finding: Finding): void => {
    findings.value = [...findings.value, finding];
  };
  findings.value = [];
  return job.run("Running…", async (engine) => {
    await engine.call((api) => api.run(chapter, !webGpu.obstacle, proxy(onFinding)));
    if (findings.value.some((found) => found.kind === "figure" && found.measured !== undefined)) setDone(chapter, true);
  });
}

export function ExperimentPanel({ chapter }: { chapter: string }): VNode {
  const { job, findings } = runOf(chapter);
  const prediction = predictionOf(chapter);
  return (
    <section class="panel experiment" aria-label="Experiment">
      <label class="prediction">
        Your prediction
        <input
          type="text"
          maxLength={100}
          value={prediction.value}
          onInput={({ currentTarget }) => {
            prediction.value = currentTarget.value;
          }}
        />
      </label>
      <div class="row">
        <Button kind="primary" isEnabled={!job.isBusy.value} onPress={() => start(chapter)}>
          Run the experiment
        </Button>
        <Button isEnabled={job.isBusy.value} onPress={() => job.giveWay()}>
          Stop
        </Button>
        <p role="status">{job.status}</p>
      </div>
      <Notice problem={job.problem.value} />
      <Findings findings={findings.value} />
      <p class="note">{whereItRuns()}</p>
    </section>
  );
}

function whereItRuns(): string {
  const { obstacle, adapterName, isFast } = webGpu;
  if (obstacle) {
    const fallback =
      "Memory and traffic are read from a trace of the same programs, and a pipeline's stages count as equal.";
    return `${obstacle.title}, so nothing can be trained or timed. ${fallback} ${obstacle.advice}`;
  }
  return `It runs in this tab${adapterName ? `, on ${adapterName}` : ""}.${isFast ? "" : " A software adapter's times are not a GPU's."}`;
}
