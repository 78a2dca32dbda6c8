import type { VNode } from "preact";
import { Masthead } from "../components/masthead.tsx";
import { Notice } from "../components/notice.tsx";
import type { Problem } from "../run/problem.ts";
import type { Bench } from "./bench.ts";
import { Controls } from "./controls.tsx";
import { ReportPanel } from "./report-panel.tsx";
import { TuningPanel } from "./tuning-panel.tsx";

/** `obstacle` is what keeps this browser from running any kernel. */
export function App({ bench, obstacle }: { bench: Bench; obstacle?: Problem }): VNode {
  const problem = obstacle ?? bench.problem.value;
  return (
    <>
      <header>
        <Masthead current="Benchmark" />
        <h1>Benchmark this browser</h1>
        <p class="lead">
          Every kernel is checked against a reference, then timed against the most that your adapter can compute and
          move. The results stay on your machine.
        </p>
      </header>
      {!obstacle && <Controls bench={bench} />}
      {problem && <Notice problem={problem} />}
      {bench.tuned.value && <TuningPanel {...bench.tuned.value} />}
      {bench.measured.value && <ReportPanel {...bench.measured.value} />}
    </>
  );
}
