import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import type { RankEvent } from "../../src/index.ts";
import { Canvas } from "../components/canvas.tsx";
import { count, range } from "../components/format.ts";
import { colourOf } from "../shell/theme.ts";
import { colourNameOf } from "./traffic.ts";

interface Props {
  title: string;
  note: string;
  events: readonly RankEvent[];
  ranks: number;
  /** A time to mark. */
  cursor?: number;
}

/** A row for each rank, from the step's start to its end. */
export function Timeline({ title, note, events, ranks, cursor }: Props): VNode {
  const start = events.reduce((first, event) => Math.min(first, event.start), Number.POSITIVE_INFINITY);
  const span = events.reduce((last, event) => Math.max(last, event.start + event.duration), start) - start;
  const draw = useCallback(
    (context: CanvasRenderingContext2D, width: number, height: number): void => {
      const row = height / ranks;
      const fill = (colour: string, rank: number, x: number, length: number): void => {
        context.fillStyle = colourOf(colour);
        context.fillRect(x, rank * row + 2, length, row - 4);
      };
      for (const rank of range(ranks)) fill("bubble", rank, 0, width);
      Object.assign(context, {
        font: "600 11px Inter, system-ui, sans-serif",
        textAlign: "center",
        textBaseline: "middle",
      });
      for (const event of events.filter(({ kind, duration }) => kind !== "wait" && duration > 0)) {
        const [x, length] = [event.start - start, event.duration].map((ms) => (width * ms) / span);
        fill(colourNameOf(event), event.rank, x, length > 6 ? length - 1 : Math.max(length, 0.5));
        if (event.kind !== "compute" || event.microBatch === undefined || length < 11) continue;
        context.fillStyle = colourOf("on-colour");
        context.fillText(`${event.microBatch + 1}`, x + length / 2, (event.rank + 0.5) * row + 1);
      }
    },
    [events],
  );
  return (
    <figure class="timeline">
      <figcaption>
        <b>{title}</b>{" "}
        <span class="note">
          {count(span)} ms. {note}
        </span>
      </figcaption>
      <ol aria-hidden="true">
        {range(ranks).map((rank) => (
          <li key={rank}>{rank}</li>
        ))}
      </ol>
      <div class="lanes">
        <Canvas class="fill" label={`${title}: what each of ${ranks} ranks did in ${count(span)} ms.`} draw={draw} />
        {cursor !== undefined && <i class="cursor" style={{ left: `${(100 * (cursor - start)) / span}%` }} />}
      </div>
    </figure>
  );
}
