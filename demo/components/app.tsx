import type { VNode } from "preact";
import type { Problem } from "../run/problem.ts";
import type { Run } from "../run/run.ts";
import { Controls } from "./controls.tsx";
import { Figures } from "./figures.tsx";
import { LossPanel } from "./loss-panel.tsx";
import { Masthead } from "./masthead.tsx";
import { Notice } from "./notice.tsx";
import { SamplePanel } from "./sample-panel.tsx";

/** `obstacle` is what keeps this browser from training at all. */
export function App({ run, obstacle }: { run: Run; obstacle?: Problem }): VNode {
  return (
    <>
      <header>
        <Masthead current="Train" />
        <h1>Train a Mixtral in this tab</h1>
        <p class="lead">
          A small mixture-of-experts model starts from random weights and learns <cite>Moby-Dick</cite> byte by byte, on
          WebGPU kernels that run on your own machine.
        </p>
      </header>
      {obstacle ? <Notice problem={obstacle} /> : <Training run={run} />}
    </>
  );
}

function Training({ run }: { run: Run }): VNode {
  const problem = run.problem.value;
  return (
    <>
      <section class="panel" aria-label="Run">
        <Controls run={run} />
        <Figures run={run} />
      </section>
      {problem && <Notice problem={problem} />}
      <div class="results">
        <LossPanel run={run} />
        <SamplePanel run={run} />
      </div>
    </>
  );
}
