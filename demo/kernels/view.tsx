import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { download } from "../components/download.ts";
import { JobBar } from "../components/job-bar.tsx";
import { Panel, Pending, Table } from "../components/panel.tsx";
import { Workbench } from "../components/settings.tsx";
import type { Measured } from "../engine/kernels-worker.ts";
import { Ladder } from "./ladder.tsx";
import { benchmark, check, checks, command, job, measured, progress, tune, tuned } from "./state.ts";

export function Kernels(): VNode {
  const top = (
    <JobBar
      job={job}
      actions={{ Benchmark: benchmark, Check: check, Tune: tune }}
      note={job.isBusy.value ? progress : ""}
    />
  );
  const aside = (
    <p class="note">
      Check compares every kernel with float64. Tune finds the fastest rungs, and keeps them for training in this
      browser. For steady figures, keep this tab in front.
    </p>
  );
  return (
    <Workbench view="kernels" command={command()} top={top} aside={aside}>
      {checks.value.length > 0 && <Checks />}
      {tuned.value && (
        <Panel title="Tuned" note="Training in this browser now uses these, and the defaults for all else.">
          <Table label="Tuned kernels" headings={["Situation", "Rung"]} rows={Object.entries(tuned.value)} />
        </Panel>
      )}
      <Ladder />
      {measured.value ? (
        <ReportFrame {...measured.value} />
      ) : (
        <Panel title="Roofline and report">
          <Pending>
            Run the benchmark to see each kernel against the most that your adapter can compute and move.
          </Pending>
        </Panel>
      )}
    </Workbench>
  );
}

function Checks(): VNode {
  const failed = checks.value.filter(({ passed }) => !passed);
  const rows = [...failed, ...checks.value.filter(({ passed }) => passed)].map(
    ({ name, variant, error, passed, message }) => [
      name,
      variant,
      error.toExponential(1),
      passed ? "ok" : `FAILED: ${message}`,
    ],
  );
  const tally = `${rows.length - failed.length} of ${rows.length} passed`;
  return (
    <Panel
      title="Checks"
      tools={<p class={failed.length > 0 ? "tally failed" : "tally"}>{tally}</p>}
      note="The error is relative, against float64, on random data of awkward sizes."
    >
      <Table label="The checks' results" headings={["Kernel", "Rung", "Error", "Result"]} rows={rows} />
    </Panel>
  );
}

function ReportFrame({ report, html }: Measured): VNode {
  return (
    <section class="stack" aria-label="Report">
      <div class="row end">
        <Button kind="quiet" onPress={() => download("shardlab-bench.html", html, "text/html")}>
          Download as HTML
        </Button>
        <Button
          kind="quiet"
          onPress={() => download("shardlab-bench.json", JSON.stringify(report, null, 2), "application/json")}
        >
          Download as JSON
        </Button>
      </div>
      {/* The frame may run no script. It shares our origin only so that `fit` can measure it. */}
      <iframe
        key={report.date}
        title="Benchmark report"
        sandbox="allow-same-origin"
        srcdoc={html}
        onLoad={(event) => fit(event.currentTarget)}
      />
    </section>
  );
}

/** Makes the report a part of the page, with no margins or scroll bar of its own. */
function fit(frame: HTMLIFrameElement): void {
  const body = frame.contentDocument?.body;
  if (!body) return;
  body.style.padding = "0";
  new ResizeObserver(() => {
    frame.style.height = `${Math.ceil(body.getBoundingClientRect().height)}px`;
  }).observe(body);
}
