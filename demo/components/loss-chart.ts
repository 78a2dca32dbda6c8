import { effect, type ReadonlySignal } from "@preact/signals";
import UPlot from "uplot";
import type { StepMetrics } from "../../src/index.ts";

/** The axes start this large, so that the first few points do not make them jump. */
const MIN_STEPS = 30;
const MIN_LOSS = 6;

/** Keeps a chart in `host` in line with the history, the host's size and the colour scheme. Returns its undoing. */
export function mountLossChart(host: HTMLElement, history: ReadonlySignal<readonly StepMetrics[]>): () => void {
  const chart = new UPlot(optionsFor(host), columnsOf([]), host);
  const stopDrawing = effect(() => chart.setData(columnsOf(history.value)));
  const resizes = new ResizeObserver(() => chart.setSize(sizeOf(host)));
  resizes.observe(host);
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  const repaint = (): void => chart.redraw(false);
  scheme.addEventListener("change", repaint);
  return () => {
    scheme.removeEventListener("change", repaint);
    resizes.disconnect();
    stopDrawing();
    chart.destroy();
  };
}

function sizeOf(host: HTMLElement): { width: number; height: number } {
  return { width: host.clientWidth, height: host.clientHeight };
}

/** An empty row at step 0 comes first, since uPlot draws no axes without data. */
function columnsOf(history: readonly StepMetrics[]): UPlot.AlignedData {
  const plottable = (loss = Number.NaN): number | null => (Number.isFinite(loss) ? loss : null);
  return [
    [0, ...history.map(({ step }) => step)],
    [null, ...history.map(({ loss }) => plottable(loss))],
    [null, ...history.map(({ valLoss }) => plottable(valLoss))],
  ];
}

function optionsFor(host: HTMLElement): UPlot.Options {
  // A canvas cannot use CSS variables, so each draw looks its colours up.
  const colour = (name: string) => (): string => getComputedStyle(host).getPropertyValue(name);
  const font = `12px ${getComputedStyle(host).fontFamily}`;
  const axis: UPlot.Axis = {
    stroke: colour("--muted"),
    font,
    ticks: { show: false },
    size: 26,
  };
  return {
    ...sizeOf(host),
    padding: [10, 14, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { time: false, range: (chart) => [0, Math.max(MIN_STEPS, chart.data[0].length - 1)] },
      y: { range: (_chart, _lowest, highest) => [0, Math.max(MIN_LOSS, Math.ceil(highest))] },
    },
    axes: [
      { ...axis, grid: { show: false }, label: "Step", labelFont: font, labelSize: 14 },
      { ...axis, grid: { stroke: colour("--line"), width: 1 } },
    ],
    series: [
      {},
      {
        stroke: colour("--training"),
        width: 1.75,
        // One step is not yet a line.
        points: { show: (chart) => chart.data[0].length === 2, size: 5, fill: colour("--training") },
      },
      {
        stroke: colour("--panel"),
        paths: () => null,
        points: { show: true, size: 10, width: 1, fill: colour("--validation") },
      },
    ],
  };
}
