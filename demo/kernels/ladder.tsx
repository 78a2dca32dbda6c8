import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { listLadders, type Report } from "../../src/index.ts";
import { Button } from "../components/button.tsx";
import { Panel, Scroller } from "../components/panel.tsx";
import { Field } from "../components/settings.tsx";
import { settingsOf } from "../experiment/address.ts";
import { webGpu } from "../shell/webgpu.ts";
import { job, ladderTimes, timeLadder } from "./state.ts";

const LADDERS = listLadders();

type Result = Report["kernels"][number];

export function Ladder(): VNode {
  const { operation, rungs } =
    LADDERS.find((ladder) => ladder.operation.startsWith(settingsOf("kernels").ladder)) ?? LADDERS[0];
  const picked = useSignal("");
  const shown = rungs.find(({ name }) => name === picked.value) ?? rungs[0];
  const results = ladderTimes.value[operation];
  const fastest = Math.max(
    ...(results ?? []).filter(({ variant }) => rungs.some(({ name }) => name === variant)).map(gflopsOf),
  );
  const tools = (
    <div class="row ask">
      <Field view="kernels" name="ladder" />
      <Button isEnabled={!job.isBusy.value && !webGpu.obstacle} onPress={() => timeLadder(operation)}>
        Time this ladder
      </Button>
    </div>
  );
  return (
    <Panel
      title="The ladder"
      tools={tools}
      note={`Each rung computes the same thing. Pick one to read its WGSL.${results ? ` Timed at ${results[0].size}.` : ""}`}
    >
      <ol class="rungs">
        {rungs.map(({ name, change }) => {
          const result = results?.find(({ variant }) => variant === name);
          return (
            <li key={name}>
              <button
                type="button"
                aria-pressed={name === shown.name}
                onClick={() => {
                  picked.value = name;
                }}
              >
                <b>{name}</b>
                <span class="note">{change}</span>
                <span class="speed">
                  {results && describe(result)}
                  {result && <i style={{ width: `${(100 * gflopsOf(result)) / fastest}%` }} />}
                </span>
              </button>
            </li>
          );
        })}
      </ol>
      <Scroller key={shown.name} label={`The WGSL of ${shown.name}`}>
        <pre class="wgsl" ref={scrollToRun}>
          {highlighted(shown.wgsl)}
        </pre>
      </Scroller>
    </Panel>
  );
}

/** The declarations above a kernel's own function are much the same in every rung. */
function scrollToRun(listing: HTMLElement | null): void {
  const run = [...(listing?.querySelectorAll("b") ?? [])].find(({ textContent }) => textContent === "run");
  if (listing && run) listing.parentElement?.scrollTo(0, run.offsetTop - listing.offsetTop - 3 * run.offsetHeight);
}

function gflopsOf({ flops, time }: Result): number {
  return time ? flops / time.ms / 1e6 : 0;
}

function describe(result: Result | undefined): string {
  if (!result) return "not on this adapter";
  if (!result.time) return "failed its check";
  return `${Number(gflopsOf(result).toPrecision(3))} GFLOP/s${result.isDefault ? ", the default" : ""}`;
}

/** Comments and the names of functions stand out, which is enough to find one's way. */
function highlighted(source: string): (VNode | string)[] {
  return source.split(/(\/\/.*|(?<=fn )\w+)/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    return piece.startsWith("//") ? <i key={index}>{piece}</i> : <b key={index}>{piece}</b>;
  });
}
