import type { VNode } from "preact";
import type { StepMetrics } from "../../src/index.ts";
import { Canvas } from "../components/canvas.tsx";
import { percent, printable, range, sum } from "../components/format.ts";
import { Legend, Panel, Pending } from "../components/panel.tsx";
import { settingsOf } from "../experiment/address.ts";
import { colourOf } from "../shell/theme.ts";
import { charactersOf } from "./characters.ts";
import type { Watched } from "./samples.tsx";

/** The most columns in a chart of loads. Longer runs are averaged down to it. */
const COLUMNS = 100;

export function Experts({ session, watcher }: Watched): VNode {
  const history = session.history.value;
  const inspection = watcher.inspection.value;
  const experts = range(Number(settingsOf("train")["model.experts"]));
  const shares = history.at(-1)?.expertShares;
  return (
    <Panel
      title="Experts"
      tools={<Legend entries={Object.fromEntries(experts.map((expert) => [`expert-${expert}`, `${expert}`]))} />}
      note="The bands are each expert's share of the tokens, from the first step to now. In the text, each byte has the colour of its first-choice expert."
    >
      {!shares && (
        <Pending>
          A router in each layer sends every byte to a few of the experts. Its choices will appear here.
        </Pending>
      )}
      {shares?.map((ofLayer, layer) => (
        <div class="expert-row" key={layer}>
          <h3>
            Layer {layer} <span class="note">busiest {percent(Math.max(...ofLayer))}</span>
          </h3>
          <Canvas
            class="loads"
            label={`The experts' shares in layer ${layer} are ${ofLayer.map(percent).join(", ")}.`}
            draw={(...canvas) => drawLoads(history, layer, ...canvas)}
          />
          <p class="routed">
            {charactersOf(inspection?.tokens ?? []).map(({ text, positions }) => {
              const chosen = positions.map((at) => inspection?.layers[layer].experts?.[at] ?? []);
              return (
                <span
                  key={positions[0]}
                  title={`Experts ${chosen.map((ofByte) => ofByte.join(" and ")).join(", then ")}`}
                  style={{ background: stripesOf(chosen.map(([first]) => first)) }}
                >
                  {printable(text)}
                </span>
              );
            })}
          </p>
        </div>
      ))}
    </Panel>
  );
}

/** A letter of several bytes has a stripe for each, since each byte is routed by itself. */
function stripesOf(experts: readonly number[]): string {
  const width = 100 / experts.length;
  const stripes = experts.map((expert, at) => `var(--expert-${expert}) ${at * width}% ${(at + 1) * width}%`);
  return `linear-gradient(to right, ${stripes.join(", ")})`;
}

function drawLoads(
  history: readonly StepMetrics[],
  layer: number,
  context: CanvasRenderingContext2D,
  width: number,
  height: number,
): void {
  const stride = Math.ceil(history.length / COLUMNS);
  const columns = range(Math.ceil(history.length / stride)).map((column) =>
    history.slice(column * stride, (column + 1) * stride).map(({ expertShares }) => expertShares?.[layer] ?? []),
  );
  if (columns.length === 1) columns.push(columns[0]);
  // Each band is filled from its lower edge to the top, and the next one up paints over the rest.
  for (const expert of range(columns[0][0].length).reverse()) {
    context.beginPath();
    context.moveTo(0, 0);
    for (const [column, steps] of columns.entries()) {
      const edge = sum(steps.map((shares) => sum(shares.slice(0, expert + 1)))) / steps.length;
      context.lineTo((width * column) / (columns.length - 1), height * edge);
    }
    context.lineTo(width, 0);
    context.fillStyle = colourOf(`expert-${expert}`);
    context.fill();
  }
}
