import type { VNode } from "preact";
import { useCallback, useMemo } from "preact/hooks";
import { communicationOf, type RankEvent } from "../../src/index.ts";
import { Canvas } from "../components/canvas.tsx";
import { count, percent, range } from "../components/format.ts";
import { Legend } from "../components/panel.tsx";
import { colourOf } from "../shell/theme.ts";

interface Props {
  title: string;
  note?: string;
  events: readonly RankEvent[];
  ranks: number;
  /** The milliseconds that the whole width stands for, if timelines are to share a scale. */
  fullWidthMs?: number;
  /** Its times are not measured. They are in units of one forward pass. */
  isIdeal?: boolean;
  /** A time to mark. */
  cursor?: number;
}

/** In CSS pixels. Rows get thinner once there are too many to fit in the whole height. */
const [MAX_ROW, MAX_HEIGHT] = [34, 450];
/** The least height of a row that has room for numbers. */
const LABELLED_ROW = 24;

/** When the first event starts, and the time from then until the last one ends. */
export function extentOf(events: readonly RankEvent[]): { start: number; span: number } {
  const start = events.reduce((first, event) => Math.min(first, event.start), Number.POSITIVE_INFINITY);
  return { start, span: events.reduce((last, event) => Math.max(last, event.start + event.duration), start) - start };
}

/** A row for each rank: its compute lane, and under that its communication lane, unless no transfer takes time. */
export function Timeline({ title, note, events, ranks, fullWidthMs, isIdeal, cursor }: Props): VNode {
  const { start, span } = extentOf(events);
  const widthMs = fullWidthMs ?? span;
  const { totalMs, exposedMs } = useMemo(() => communicationOf(events), [events]);
  const row = Math.min(totalMs > 0 ? MAX_ROW : LABELLED_ROW, Math.floor(MAX_HEIGHT / ranks));
  const draw = useCallback(
    (context: CanvasRenderingContext2D, width: number): void => {
      // Each lane's top and height, as shares of the row.
      const lanes = { compute: [0, totalMs > 0 ? 0.58 : 0.85], transfer: [0.61, totalMs > 0 ? 0.24 : 0] };
      const fill = (colour: string, lane: keyof typeof lanes, rank: number, x: number, length: number): void => {
        const [top, height] = lanes[lane];
        context.fillStyle = colourOf(colour);
        context.fillRect(x, Math.round((rank + top) * row), length, Math.round(height * row));
      };
      for (const rank of range(ranks)) {
        for (const lane of ["compute", "transfer"] as const) fill("bubble", lane, rank, 0, (width * span) / widthMs);
      }
      Object.assign(context, {
        font: "600 11px Inter, system-ui, sans-serif",
        textAlign: "center",
        textBaseline: "middle",
      });
      for (const { kind, pass, rank, microBatch, ...event } of events) {
        if (kind === "wait" || event.duration === 0) continue;
        const [x, length] = [event.start - start, event.duration].map((ms) => (width * ms) / widthMs);
        fill(kind === "compute" ? pass : kind, kind, rank, x, length > 6 ? length - 1 : Math.max(length, 0.5));
        if (kind !== "compute" || microBatch === undefined || length < 11 || row < LABELLED_ROW) continue;
        context.fillStyle = colourOf("on-colour");
        context.fillText(`${microBatch + 1}`, x + length / 2, (rank + lanes.compute[1] / 2) * row + 1);
      }
    },
    [events, widthMs],
  );
  const length = isIdeal ? `${span} times a stage's forward pass` : milliseconds(span);
  const ranksPerLabel = row >= 14 ? 1 : 4;
  return (
    <figure class="timeline">
      <figcaption>
        <b>{title}</b>{" "}
        <span class="note">
          {length}. {note}{" "}
          {totalMs > 0 &&
            `A rank communicates for ${milliseconds(totalMs)}, of which ${percent(exposedMs / totalMs)} is exposed.`}
        </span>
      </figcaption>
      <ol aria-hidden="true">
        {range(ranks).map((rank) => (
          <li key={rank} style={{ height: `${row}px`, lineHeight: `${0.6 * row}px` }}>
            {rank % ranksPerLabel === 0 && rank}
          </li>
        ))}
      </ol>
      <div class="lanes">
        <Canvas class="fill" label={`${title}: what each of ${ranks} ranks did in ${length}.`} draw={draw} />
        {cursor !== undefined && <i class="cursor" style={{ left: `${(100 * (cursor - start)) / widthMs}%` }} />}
      </div>
    </figure>
  );
}

/** On a real GPU, a small model's step can take only a few. */
function milliseconds(ms: number): string {
  return `${ms < 10 ? ms.toFixed(1) : count(ms)} ms`;
}

/** The key to a timeline's colours. */
export function Activities({ events = [] }: { events?: readonly RankEvent[] }): VNode {
  const isSplit = events.some(({ pass }) => pass === "weight-gradient");
  const backward: Record<string, string> = isSplit
    ? { backward: "Input gradient", "weight-gradient": "Weight gradient" }
    : { backward: "Backward" };
  return (
    <Legend entries={{ forward: "Forward", ...backward, update: "Update", transfer: "Transfer", bubble: "Idle" }} />
  );
}
