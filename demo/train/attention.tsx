import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useCallback, useEffect } from "preact/hooks";
import { Canvas } from "../components/canvas.tsx";
import { printable, sum } from "../components/format.ts";
import { Picker } from "../components/inputs.tsx";
import { Notice } from "../components/notice.tsx";
import { Panel, Pending } from "../components/panel.tsx";
import { colourOf } from "../shell/theme.ts";
import { charactersOf } from "./characters.ts";
import type { Watched } from "./samples.tsx";

export function Attention({ session, watcher }: Watched): VNode {
  const [layer, head, pointed] = [useSignal(0), useSignal(0), useSignal(Number.POSITIVE_INFINITY)];
  // Another model may lack the layer or the head that was picked.
  useEffect(() => {
    [layer.value, head.value] = [0, 0];
  }, [session.spec.recipe]);
  const { tokens = [], layers = [] } = watcher.inspection.value ?? {};
  const weights = layers[layer.value]?.attention[head.value];
  const query = Math.min(pointed.value, tokens.length - 1);
  const draw = useCallback(
    (context: CanvasRenderingContext2D, width: number) => drawMap(context, width / tokens.length, weights, query),
    [weights, query],
  );
  const read = (event: Event): void => {
    event.preventDefault();
    if (session.history.value.length > 0) watcher.inspect();
  };
  const tools = weights && (
    <div class="row">
      <Picker label="Layer" count={layers.length} picked={layer} />
      <Picker label="Head" count={layers[0].attention.length} picked={head} />
    </div>
  );
  return (
    <Panel
      title="Attention"
      tools={tools}
      note="Each row is one byte looking back at those before it: the stronger the mark, the more it looks there. Point at a row, or use the slider, to see it in the text, where a letter of several bytes has the sum of their marks."
    >
      <form class="row ask" onSubmit={read}>
        <label class="field wide live">
          <span>Text to read</span>
          <input
            type="text"
            maxLength={64}
            value={watcher.reading.value}
            onInput={(event) => {
              watcher.reading.value = event.currentTarget.value;
            }}
          />
        </label>
        <button type="submit" aria-disabled={session.history.value.length === 0}>
          Read
        </button>
      </form>
      <Notice problem={watcher.reader.problem.value} />
      {weights ? (
        <>
          <Canvas
            class="map"
            label={`The attention of head ${head.value} in layer ${layer.value}.`}
            draw={draw}
            onPoint={(_, y) => {
              pointed.value = Math.max(0, Math.floor(y * tokens.length));
            }}
          />
          <input
            type="range"
            aria-label="Byte that looks back"
            min={0}
            max={tokens.length - 1}
            value={query}
            onInput={(event) => {
              pointed.value = event.currentTarget.valueAsNumber;
            }}
          />
          <p class="routed attended">
            {charactersOf(tokens).map(({ text, positions }) => (
              <span
                key={positions[0]}
                class={positions.includes(query) ? "query" : undefined}
                style={{ "--weight": strengthOf(sum(positions.map((key) => weights[query * tokens.length + key]))) }}
              >
                {printable(text)}
              </span>
            ))}
          </p>
        </>
      ) : (
        <Pending>A map of what each byte looks back at will appear here.</Pending>
      )}
    </Panel>
  );
}

/** Most weights are small, and the root keeps them visible. */
function strengthOf(weight: number): number {
  return Math.sqrt(weight);
}

function drawMap(context: CanvasRenderingContext2D, cell: number, weights: Float32Array, query: number): void {
  const side = Math.round(Math.sqrt(weights.length));
  context.fillStyle = context.strokeStyle = colourOf("ink");
  for (const [index, weight] of weights.entries()) {
    if (weight === 0) continue;
    context.globalAlpha = strengthOf(weight);
    context.fillRect((index % side) * cell, Math.floor(index / side) * cell, cell, cell);
  }
  context.globalAlpha = 0.6;
  context.strokeRect(0, query * cell, side * cell, cell);
}
