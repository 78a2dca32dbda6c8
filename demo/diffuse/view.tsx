import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import type { Clip } from "../../src/index.ts";
import { Button } from "../components/button.tsx";
import { count } from "../components/format.ts";
import { Stepper } from "../components/inputs.tsx";
import { Notice } from "../components/notice.tsx";
import { Panel, Pending } from "../components/panel.tsx";
import { Field, Workbench } from "../components/settings.tsx";
import { commandOf, wordsOf } from "../experiment/experiments.ts";
import { LossCurve } from "../runs/curves.tsx";
import { KeptRuns } from "../runs/kept-runs.tsx";
import { Session } from "../runs/session.ts";
import { Transport } from "../runs/transport.tsx";
import { webGpu } from "../shell/webgpu.ts";
import { Picture, Playback } from "./picture.tsx";
import { type Request, Studio } from "./studio.ts";
import "./diffuse.css";

const session = new Session("diffuse");
const studio = new Studio(session);

export function Diffuse(): VNode {
  const [newest] = studio.requests.value;
  return (
    <Workbench
      view="diffuse"
      command={commandOf("train", ...wordsOf(session.spec))}
      top={<Transport session={session} />}
    >
      <div class="pair">
        <Grid />
        <LossCurve
          session={session}
          note="The squared error of the model's guess at the clean picture, weighted so that every noise level counts alike."
        />
      </div>
      <Prompts />
      {newest && <Denoising key={newest.denoising} request={newest} />}
      <KeptRuns session={session} />
    </Workbench>
  );
}

function Grid(): VNode {
  const grids = studio.grids.value;
  /** How far back the user has gone, if at all. */
  const picked = useSignal<number | undefined>(undefined);
  const index = Math.min(picked.value ?? grids.length, grids.length - 1);
  const grid = grids[index];
  const pick = (at: number): void => {
    picked.value = at === grids.length - 1 ? undefined : at;
  };
  return (
    <Panel
      title="The grid"
      tools={studio.hasClips && <Playback />}
      note="Always from the same noise. Colours come within a few hundred steps, and clean outlines take a few thousand."
    >
      {grid ? (
        <>
          <div class={studio.hasClips ? "grid few" : "grid"}>
            {grid.clips.map((clip, at) => (
              <figure key={at}>
                <Picture clip={clip} label={`A sample at step ${grid.step}`} />
                <figcaption>{studio.captions[at]}</figcaption>
              </figure>
            ))}
          </div>
          <label class="row scrub">
            <span class="note">Step {count(grid.step)}</span>
            <input
              type="range"
              min={0}
              max={grids.length - 1}
              value={index}
              onInput={(event) => pick(event.currentTarget.valueAsNumber)}
            />
          </label>
        </>
      ) : (
        <EmptyGrid />
      )}
      <Notice problem={studio.gridAsker.problem.value} />
    </Panel>
  );
}

/** Drawings are not stored. A stored model draws only when it is asked to, since that takes the GPU. */
function EmptyGrid(): VNode {
  if (session.history.value.length === 0 || session.isRunning.value) {
    return <Pending>While the model trains, its drawings appear here and sharpen.</Pending>;
  }
  const isDrawing = studio.awaitedGrids.value > 0;
  return (
    <Pending>
      <Button isEnabled={!isDrawing && !webGpu.obstacle} onPress={() => studio.drawGrid()}>
        {isDrawing ? "Drawing…" : "Draw the grid"}
      </Button>
    </Pending>
  );
}

function Prompts(): VNode {
  const canDraw = session.history.value.length > 0 && !studio.isDrawing.value;
  const draw = (event: Event): void => {
    event.preventDefault();
    if (canDraw) studio.drawPrompt();
  };
  const words = session.setup.value?.words.replaceAll(" ", ", ");
  return (
    <Panel
      title="Your prompt"
      tools={<p class="note">{studio.isDrawing.value ? "Drawing…" : ""}</p>}
      note={`Guidance pushes each step away from what the model would do with no prompt: 0 is none, and -1 ignores the prompt. ${words ? `The model knows the words ${words}.` : ""}`}
    >
      <form class="row ask" onSubmit={draw}>
        <Field view="diffuse" name="prompt" placeholder={studio.captions[0]} />
        <Field view="diffuse" name="guidance" />
        <button type="submit" aria-disabled={!canDraw}>
          Draw
        </button>
      </form>
      <Notice problem={studio.promptAsker.problem.value} />
      {studio.requests.value.map(({ prompt, guidance, step, clips, warnings, denoising }) => (
        <Strip
          key={denoising}
          title={prompt}
          note={`Guidance ${guidance}, step ${count(step)}`}
          remark={warnings.join(" ")}
          clips={clips}
        />
      ))}
    </Panel>
  );
}

function Denoising({ request: { denoising } }: { request: Request }): VNode {
  const [at, isPlaying] = [useSignal(Math.floor(denoising.length / 2)), useSignal(false)];
  const { sigma, noisy, denoised } = denoising[at.value];
  return (
    <Panel
      title="Denoising"
      note="The newest drawing, step by step. The first guesses are blurs, since nearly any picture could lie under that much noise."
    >
      <Strip
        title="What it sees"
        note={Number.isFinite(sigma) ? `Noise of σ = ${sigma.toPrecision(2)}` : "Pure noise"}
        clips={noisy}
      />
      <Strip title="What it guesses" note="The clean picture" clips={denoised} />
      <Stepper label="Denoising step" count={denoising.length} at={at} isPlaying={isPlaying}>
        Step {at.value + 1} of {denoising.length}
      </Stepper>
    </Panel>
  );
}

interface StripProps {
  title: string;
  note: string;
  remark?: string;
  clips: readonly Clip[];
}

function Strip({ title, note, remark, clips }: StripProps): VNode {
  return (
    <div class="strip">
      <div>
        <h3>{title}</h3>
        <p class="note">{note}</p>
      </div>
      <div class="pictures">
        {clips.map((clip, index) => (
          <Picture key={index} clip={clip} label={`${title}, sample ${index + 1}`} />
        ))}
      </div>
      {remark && <p class="note remark">{remark}</p>}
    </div>
  );
}
