/** Draws what an experiment has found so far. */
import type { VNode } from "preact";
import { Chart } from "../components/chart.tsx";
import { count, fixed, UNKNOWN } from "../components/format.ts";
import { Picture } from "../diffuse/picture.tsx";
import { Activities, extentOf, Timeline } from "../shard/timeline.tsx";
import { webGpu } from "../shell/webgpu.ts";
import type { Figure, Finding, Unit } from "./experiments/finding.ts";

const FORMATS: Record<Unit, (value: number) => string> = {
  // One unit for all of a small model's sizes, so that they can be compared at a glance.
  bytes: (value) => (value < 2 ** 30 ? `${count(value / 2 ** 10)} KiB` : `${(value / 2 ** 30).toFixed(1)} GiB`),
  count,
  decimal: (value) => value.toFixed(4),
  percent: (value) => `${(100 * value).toFixed(1)}%`,
  ratio: (value) => `${value.toFixed(2)}×`,
};

export function Findings({ findings }: { findings: readonly Finding[] }): VNode {
  const figures = findings.filter((finding) => finding.kind === "figure");
  const timelines = findings.filter((finding) => finding.kind === "timeline");
  const curves = findings.filter((finding) => finding.kind === "curve");
  const fullWidthMs = Math.max(...timelines.map(({ events }) => extentOf(events).span));
  return (
    <>
      {figures.length > 0 && <Figures figures={figures} />}
      {timelines.map(({ label, events, ranks }) => (
        <Timeline key={label} title={label} isIdeal={Boolean(webGpu.obstacle)} {...{ events, ranks, fullWidthMs }} />
      ))}
      {timelines.length > 0 && <Activities events={timelines.flatMap(({ events }) => events)} />}
      {curves.length > 0 && (
        <Chart
          name="The loss at each step"
          series={curves.map(({ label, losses }, index) => ({
            label,
            values: losses,
            colour: index === curves.length - 1 ? "run" : "other",
          }))}
          format={(loss) => fixed(loss, 2)}
        />
      )}
      {findings
        .filter((finding) => finding.kind === "pictures")
        .map(({ label, clips }) => (
          <figure key={label}>
            <figcaption>{label}</figcaption>
            <div class="drawn">
              {clips.map((clip, index) => (
                <Picture key={index} clip={clip} label={`${label}, picture ${index + 1}`} />
              ))}
            </div>
          </figure>
        ))}
    </>
  );
}

function Figures({ figures }: { figures: readonly Figure[] }): VNode {
  return (
    <table aria-label="Figures">
      <thead>
        <tr>
          <th scope="col">Figure</th>
          <th scope="col" class="number">
            Measured
          </th>
          <th scope="col" class="number">
            Formula
          </th>
        </tr>
      </thead>
      <tbody>
        {figures.map(({ label, unit, measured, formula }) => (
          <tr key={label}>
            <td>{label}</td>
            <td class="number">{measured === undefined ? <small>needs WebGPU</small> : FORMATS[unit](measured)}</td>
            <td class="number">
              {formula ? FORMATS[unit](formula.value) : UNKNOWN}
              {formula && <small>{formula.text}</small>}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
