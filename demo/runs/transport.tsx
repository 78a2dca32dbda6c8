import { useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { Button } from "../components/button.tsx";
import { bytes, count, UNKNOWN } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { inLabWords } from "../shell/problem.ts";
import { webGpu } from "../shell/webgpu.ts";
import { downloadRun, type Outcome } from "./downloads.ts";
import type { Dtype } from "./model-files.ts";
import type { Phase, Session } from "./session.ts";

/** No numbers here: a screen reader announces every change to this line. */
const STATUS: Record<Phase, string> = {
  idle: "Ready.",
  preparing: "Compiling kernels…",
  training: "Training…",
  pausing: "Pausing…",
  paused: "Paused.",
  finished: "Finished.",
  failed: "Failed.",
};

/** The smallest comes first. */
const DTYPES: readonly Dtype[] = ["q8_0", "f16", "bf16", "f32"];

interface Props {
  session: Session;
  /** What the user must do before it can run. */
  missing?: string;
  /** Whether it trains an adapter, and not the whole model. */
  isLora?: boolean;
}

/** The run's buttons, and how far it has got. */
export function Transport({ session, missing, isLora }: Props): VNode {
  const { phase, isRunning, history, setup, record, news } = session;
  const step = history.value.length;
  const isExporting = useSignal(false);
  const dtype = useSignal(DTYPES[0]);
  const outcome = useSignal<Outcome | undefined>(undefined);
  // Training would delete the checkpoint that a download is reading.
  const isBusy = isRunning.value || session.isOpening.value || isExporting.value;
  const canGo = !webGpu.obstacle && !missing && !isBusy && phase.value !== "finished";
  const report = session.tuning.value;
  const tuning = report && report.share < 1 ? report : undefined;
  const status =
    (session.isOpening.value ? "Opening your work…" : missing) ??
    (tuning && "Tuning the kernels for this GPU…") ??
    STATUS[phase.value === "paused" && step === 0 ? "idle" : phase.value];
  const canDownload = step > 0 && !isExporting.value;
  const save = async (ggufType?: Dtype): Promise<void> => {
    if (isExporting.peek()) return;
    [isExporting.value, outcome.value] = [true, undefined];
    outcome.value = await downloadRun(session, ggufType);
    isExporting.value = false;
  };
  const isCurrent =
    outcome.value?.folder === record.value?.folder && outcome.value?.basePath === session.baseOf()?.path;
  const exported = isCurrent ? outcome.value : undefined;
  const warnings = setup.value?.warnings.map((warning) => inLabWords(warning, session.view)) ?? [];
  const remarks = [news.value, report?.summary, ...warnings, ...(exported?.warnings ?? [])].filter(Boolean);
  return (
    <>
      <section class="panel transport" aria-label="Run">
        <div class="row">
          {isRunning.value ? (
            <Button kind="primary" isEnabled={phase.value !== "pausing"} onPress={() => session.pause()}>
              Pause
            </Button>
          ) : (
            <Button kind="primary" isEnabled={canGo} onPress={() => session.play()}>
              {step > 0 ? "Resume" : "Train"}
            </Button>
          )}
          <Button isEnabled={canGo} onPress={() => session.play(1)}>
            Step
          </Button>
          <Button isEnabled={record.value !== undefined} onPress={() => session.reset()}>
            Reset
          </Button>
          <p role="status">{status}</p>
          <Button kind="quiet" isEnabled={canDownload} onPress={() => save()}>
            Download the {isLora ? "adapter" : "model"}
          </Button>
          {session.view !== "diffuse" && (
            <div class="row">
              <Button kind="quiet" isEnabled={canDownload} onPress={() => save(dtype.value)}>
                Download GGUF
              </Button>
              <select
                aria-label="The type of the GGUF file's weights"
                value={dtype.value}
                onChange={({ currentTarget }) => {
                  dtype.value = DTYPES[currentTarget.selectedIndex];
                }}
              >
                {DTYPES.map((name) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
            </div>
          )}
        </div>
        {tuning ? (
          <progress aria-label="Tuning done" value={tuning.share} />
        ) : (
          <progress aria-label="Steps done" value={step} max={session.steps} />
        )}
        <dl class="facts">
          <Fact label="Step">
            {count(step)} of {count(session.steps)}
          </Fact>
          {tuning && (
            <Fact label="Shapes timed">
              {tuning.timed} of {tuning.shapes}
            </Fact>
          )}
          <Fact label="Time left">{isRunning.value ? timeLeft(session) : UNKNOWN}</Fact>
          <Fact label="Parameters">{count(setup.value?.parameters)}</Fact>
          {isLora && <Fact label="Trained">{count(setup.value?.trainableParameters)}</Fact>}
          {isLora && <Fact label="GPU memory">{setup.value ? bytes(setup.value.memory) : UNKNOWN}</Fact>}
          <Fact label={isLora ? "GPU" : "Adapter"}>
            {setup.value?.adapter.name ?? (webGpu.adapterName || UNKNOWN)}
            {setup.value?.adapter.class === "software" && <small> (the CPU, standing in for a GPU)</small>}
          </Fact>
        </dl>
        {isExporting.value && <p class="note">Preparing the download…</p>}
        {remarks.map((remark) => (
          <p key={remark} class="note remark">
            {remark}
          </p>
        ))}
      </section>
      <Notice problem={session.problem.value} />
      <Notice problem={exported?.refusal} />
    </>
  );
}

function Fact({ label, children }: { label: string; children: ComponentChildren }): VNode {
  return (
    <div>
      <dt>{label}</dt>
      <dd>{children}</dd>
    </div>
  );
}

/** A median holds still enough to read, and soon forgets the first step, which also compiles kernels. */
function timeLeft({ history: { value: history }, steps }: Session): string {
  const times = history
    .slice(1)
    .slice(-30)
    .map(({ stepMs }) => stepMs)
    .sort((a, b) => a - b);
  if (times.length === 0) return UNKNOWN;
  const seconds = (times[times.length >> 1] * (steps - history.length)) / 1000;
  return seconds < 90 ? `${Math.ceil(seconds / 5) * 5} s` : `${Math.round(seconds / 60)} min`;
}
