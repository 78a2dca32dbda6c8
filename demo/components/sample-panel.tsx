import type { VNode } from "preact";
import { PROMPT } from "../run/experiment.ts";
import type { Run } from "../run/run.ts";
import { formatCount } from "./format.ts";

/** An untrained model writes any byte, so control characters and broken UTF-8 are shown as dots. */
const UNPRINTABLE = /(?!\n)[\p{C}\uFFFD]/gu;

export function SamplePanel({ run }: { run: Run }): VNode {
  const sample = run.sample.value;
  const isSampling = run.isSampling.value;
  return (
    <section class="panel">
      <div class="heading">
        <h2>Sample</h2>
        <p class="sample-age">{isSampling ? "Writing…" : sample && `After step ${formatCount(sample.step)}`}</p>
      </div>
      <p class="sample" aria-busy={isSampling}>
        <span class="prompt">{PROMPT}</span>
        <samp>{sample?.text.replace(UNPRINTABLE, "·")}</samp>
      </p>
      <p class="note">The model continues the story's first words. Expect noise, then letters, then words.</p>
    </section>
  );
}
