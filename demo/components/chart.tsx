import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import UPlot from "uplot";
import { colourOf, otherTheme } from "../shell/theme.ts";
import { range, UNKNOWN } from "./format.ts";

export interface Series {
  label: string;
  /** By step, from step 1. */
  values: readonly (number | null | undefined)[];
  /** A colour of theme.css. */
  colour: string;
  dash?: number[];
  /** Draws points and no line. */
  isDotted?: boolean;
}

interface Props {
  name: string;
  series: readonly Series[];
  format(value: number): string;
  isSmall?: boolean;
  /** The axis starts this long, so that the first few points do not make it jump. */
  minSteps?: number;
  /** Likewise for the values. */
  minTop?: number;
  /** For curves that are to be compared: the step whose values the legend has, unless the pointer is at another. */
  comparedAt?: number;
}

/** Curves against the step. The legend has the newest values, or those under the pointer. */
export function Chart({ name, series, format, isSmall, minSteps = 30, minTop = 0, comparedAt }: Props): VNode {
  const host = useRef<HTMLDivElement>(null);
  const chart = useRef<UPlot | undefined>(undefined);
  const pointedAt = useSignal<number | undefined>(undefined);
  const looks = JSON.stringify([otherTheme(), minSteps, series.map(({ values: _, ...look }) => look)]);

  useEffect(() => {
    const element = host.current as HTMLDivElement;
    const onCursor = ({ cursor }: UPlot): void => {
      pointedAt.value = cursor.idx ?? undefined;
    };
    const options = {
      ...optionsFor({ series, format, minSteps, minTop }),
      width: 0,
      height: 0,
      hooks: { setCursor: [onCursor] },
    };
    const made = new UPlot(options, columnsOf(series), element);
    const observer = new ResizeObserver(([{ contentRect }]) =>
      made.setSize({ width: contentRect.width, height: contentRect.height }),
    );
    observer.observe(element);
    chart.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [looks]);
  useEffect(() => chart.current?.setData(columnsOf(series)), [series]);

  const legendStep = pointedAt.value ?? comparedAt;
  const newest = (values: Series["values"]): string => {
    const value = values.findLast(Number.isFinite);
    return typeof value === "number" ? format(value) : UNKNOWN;
  };
  // Compared curves never fall back on an earlier step, which would set two different steps side by side.
  const shown = (values: Series["values"]): string =>
    newest(values.slice(comparedAt && legendStep ? legendStep - 1 : 0, legendStep));
  const { values } = series.findLast(({ isDotted }) => !isDotted) ?? series[0];
  const summary =
    values.length > 0
      ? `went from ${newest(values.slice(0, 1))} to ${newest(values)} by step ${values.length}`
      : "has no points yet";
  return (
    <div class="chart">
      <ul class="legend">
        {legendStep ? <li>At step {legendStep}</li> : null}
        {series.map(({ label, colour, dash, isDotted, values }) => (
          <li key={label}>
            <svg width="20" height="10" aria-hidden="true" style={{ color: `var(--${colour})` }}>
              {isDotted ? (
                <circle cx="10" cy="5" r="3.5" fill="currentColor" />
              ) : (
                <path d="M0 5h20" stroke="currentColor" stroke-width="2" stroke-dasharray={dash?.join(" ")} />
              )}
            </svg>
            {label} <b>{shown(values)}</b>
          </li>
        ))}
      </ul>
      <div ref={host} class={isSmall ? "plot small" : "plot"} role="img" aria-label={`${name} ${summary}.`} />
    </div>
  );
}

/** An empty row at step 0 comes first, since uPlot draws no axes without data. */
function columnsOf(series: readonly Series[]): UPlot.AlignedData {
  const steps = range(1 + Math.max(...series.map(({ values }) => values.length)));
  return [
    steps,
    ...series.map(({ values }) => steps.map((step) => (Number.isFinite(values[step - 1]) ? values[step - 1] : null))),
  ];
}

function optionsFor({
  series,
  format,
  minSteps,
  minTop,
}: Required<Omit<Props, "name" | "isSmall" | "comparedAt">>): Omit<UPlot.Options, "width" | "height"> {
  const axis: UPlot.Axis = {
    stroke: colourOf("muted"),
    font: "12px Inter, system-ui, sans-serif",
    ticks: { show: false },
    gap: 5,
  };
  const wholeSteps = range(6).flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  return {
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: {
      x: { time: false, range: (chart) => [0, Math.max(minSteps, chart.data[0].length - 1)] },
      y: { range: (_chart, _lowest, highest) => [0, Math.max(1.05 * highest, minTop) || 1] },
    },
    axes: [
      { ...axis, size: 26, grid: { show: false }, incrs: wholeSteps },
      {
        ...axis,
        size: 50,
        space: 28,
        grid: { stroke: colourOf("line"), width: 1 },
        values: (_chart, ticks) =>
          ticks.map((tick) =>
            format(tick)
              .replace(/(\.\d*?)0+$/, "$1")
              .replace(/\.$/, ""),
          ),
      },
    ],
    series: [
      {},
      ...series.map(({ colour, dash, isDotted }): UPlot.Series => {
        const [stroke, fill] = [colourOf(colour), colourOf(colour)];
        if (isDotted)
          return { stroke: colourOf("panel"), paths: () => null, points: { show: true, size: 8, width: 1, fill } };
        // One step is not yet a line.
        return { stroke, dash, width: 1.75, points: { show: (chart) => chart.data[0].length === 2, size: 5, fill } };
      }),
    ],
  };
}
