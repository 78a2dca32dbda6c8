/** The roofline plot: each kernel's speed against its FLOPs a byte, under the two measured ceilings. */
import type { KernelResult, Report } from "../report.ts";
import { type Box, boxAround, boxesAlong, placeLabels, type Spot } from "./labels.ts";
import { type LogAxis, logAxis } from "./log-axis.ts";
import { html, type Markup } from "./markup.ts";
import { caseOf } from "./outline.ts";
import { HUES } from "./style.ts";
import { figure, gigaRate } from "./units.ts";

/** A picture's size, and the edges of the plot in it. */
interface Frame extends Box {
  name: "wide" | "narrow";
  width: number;
  height: number;
}

/** The page runs no script, and a shrunken plot cannot be read. So it is drawn twice, and the style sheet shows one. */
const FRAMES: Frame[] = [
  { name: "wide", width: 960, height: 560, left: 68, right: 936, top: 12, bottom: 510 },
  { name: "narrow", width: 330, height: 480, left: 58, right: 312, top: 24, bottom: 430 },
];

/** Centred on the origin, and about equal in area. */
const SHAPES = ["M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0", "M-4.5-4.5h9v9h-9z", "M0-6l6 10h-12z"];

const MARK_RADIUS = 7;
/** Of the caption on the arithmetic ceiling, at most. */
const CAPTION_WIDTH = 208;

interface Point {
  kernel: KernelResult;
  intensity: number;
  gflops: number;
}

export function roofline({ kernels, ceilings }: Report): Markup | undefined {
  const points = kernels.flatMap(pointOf);
  const ridge = ceilings.gflops / ceilings.gbPerSecond;
  if (points.length === 0 || !isPlottable(ridge)) return undefined;
  const operations = [...new Set(points.map(({ kernel }) => kernel.operation))];
  const legend = operations.map(
    (operation) =>
      html`<li><svg viewBox="-8 -8 16 16" aria-hidden="true">${mark(operation, operations, true)}</svg>${operation}</li>`,
  );
  return html`<section>
<h2>Roofline</h2>
<p class="note">Filled marks are the defaults, named by operation. Hollow ones are the other variants, named where there is room. The nearer the roof, the less is left to gain.</p>
${FRAMES.map((frame) => plot(frame, points, ceilings, operations))}
<ul class="legend">${legend}</ul>
</section>`;
}

function plot(frame: Frame, points: readonly Point[], ceilings: Report["ceilings"], operations: string[]): Markup {
  const { name, width, height, left, right, top, bottom } = frame;
  const ridge = ceilings.gflops / ceilings.gbPerSecond;
  // Both slopes of the roof stay in view, wherever the points are.
  const x = logAxis([ridge / 4, ridge * 4, ...points.map(({ intensity }) => intensity)], left, right);
  const y = logAxis([ceilings.gflops / 4, ceilings.gflops * 1.2, ...points.map(({ gflops }) => gflops)], bottom, top);
  const defaultsOnTop = points.toSorted((a, b) => Number(a.kernel.isDefault) - Number(b.kernel.isDefault));
  const marks = defaultsOnTop.map(({ kernel, intensity, gflops }) => {
    const title = `${caseOf(kernel)}, ${kernel.variant}: ${figure(gflops)} GFLOP/s at ${figure(intensity)} FLOPs a byte`;
    const shape = mark(kernel.operation, operations, kernel.isDefault);
    return html`<g transform="translate(${x.place(intensity)} ${y.place(gflops)})"><title>${title}</title>${shape}</g>\n`;
  });
  const spots = points.map(({ kernel, intensity, gflops }) => ({ kernel, x: x.place(intensity), y: y.place(gflops) }));
  const { drawing, obstacles } = roof(frame, ceilings, x, y);
  return html`<svg class="roofline ${name}" viewBox="0 0 ${width} ${height}" role="img" aria-label="Roofline plot of the Kernels table">
${grid(frame, x, y)}${drawing}${labels(frame, spots, obstacles, operations)}${marks}</svg>`;
}

function isPlottable(value: number): boolean {
  return value > 0 && Number.isFinite(value);
}

/** A logarithmic plot has no place for a kernel that only moves data. */
function pointOf(kernel: KernelResult): Point[] {
  if (!kernel.time) return [];
  const [intensity, gflops] = [kernel.flops / kernel.bytes, gigaRate(kernel.flops, kernel.time.ms)];
  return isPlottable(intensity) && isPlottable(gflops) ? [{ kernel, intensity, gflops }] : [];
}

function labels(
  frame: Frame,
  spots: readonly (Spot & { kernel: KernelResult })[],
  obstacles: readonly Box[],
  operations: readonly string[],
): Markup[] {
  const defaults = spots.filter(({ kernel }) => kernel.isDefault);
  const isAmbiguous = (operation: string): boolean =>
    defaults.filter(({ kernel }) => kernel.operation === operation).length > 1;
  // Matmul's three layouts fall in one column, where naming each variant once is enough.
  const variants = Map.groupBy(
    spots.filter(({ kernel }) => !kernel.isDefault),
    ({ kernel, x }) => `${kernel.variant} at ${Math.round(x)}`,
  );
  const requests = [
    ...defaults.map((spot) => {
      const { operation } = spot.kernel;
      return { ...spot, text: isAmbiguous(operation) ? caseOf(spot.kernel) : operation, isRequired: true };
    }),
    ...[...variants.values()].map(([spot]) => ({ ...spot, text: spot.kernel.variant, isRequired: false })),
  ];
  const taken = [...obstacles, ...spots.map((spot) => boxAround(spot, MARK_RADIUS))];
  return placeLabels(requests, taken, { ...frame, right: frame.width }).map(
    ({ request: { kernel, text, x, y }, anchor }) => {
      const color = `color: var(--hue-${hueOf(kernel.operation, operations)})`;
      const [side, gap] = anchor.x > x ? ["start", 2] : ["end", -2];
      const kind = `name ${side}${kernel.isDefault ? " default" : ""}`;
      return html`<path class="leader" style="${color}" d="M${x} ${y}L${anchor.x} ${anchor.y}"/>
<text class="${kind}" style="${color}" x="${anchor.x + gap}" y="${anchor.y + 4}">${text}</text>\n`;
    },
  );
}

function familyOf(operation: string): string {
  return operation.split(" ")[0];
}

function hueOf(operation: string, operations: readonly string[]): number {
  return [...new Set(operations.map(familyOf))].indexOf(familyOf(operation)) % HUES;
}

/** Operations that share a first word, such as attention's two passes, share a hue and differ in shape. */
function mark(operation: string, operations: readonly string[], isDefault: boolean): Markup {
  const siblings = operations.filter((other) => familyOf(other) === familyOf(operation));
  const shape = SHAPES[siblings.indexOf(operation) % SHAPES.length];
  const kind = isDefault ? "mark filled" : "mark";
  return html`<path class="${kind}" style="color: var(--hue-${hueOf(operation, operations)})" d="${shape}"/>`;
}

function grid({ height, left, right, top, bottom }: Frame, x: LogAxis, y: LogAxis): Markup {
  const label = (tick: number): string => tick.toLocaleString("en", { maximumSignificantDigits: 1 });
  const columns = x.ticks.map(
    (tick) => html`<path class="grid" d="M${x.place(tick)} ${top}V${bottom}"/>
<text x="${x.place(tick)}" y="${bottom + 20}">${label(tick)}</text>`,
  );
  const rows = y.ticks.map(
    (tick) => html`<path class="grid" d="M${left} ${y.place(tick)}H${right}"/>
<text class="end" x="${left - 8}" y="${y.place(tick) + 4}">${label(tick)}</text>`,
  );
  return html`${columns}${rows}
<text x="${(left + right) / 2}" y="${height - 6}">Arithmetic intensity, FLOPs a byte</text>
<text transform="translate(14 ${(top + bottom) / 2}) rotate(-90)">GFLOP/s</text>`;
}

/** The roof with its two captions, and the boxes that labels must keep out of. */
function roof(
  { right, bottom }: Frame,
  { gflops, gbPerSecond }: Report["ceilings"],
  x: LogAxis,
  y: LogAxis,
): { drawing: Markup; obstacles: Box[] } {
  // The slope enters by the left edge or the bottom one, whichever it meets last.
  const start = Math.max(x.min, y.min / gbPerSecond);
  const [startX, startY] = [x.place(start), y.place(start * gbPerSecond)];
  const [ridgeX, ridgeY] = [x.place(gflops / gbPerSecond), y.place(gflops)];
  const slope = Math.atan2(ridgeY - startY, ridgeX - startX);
  const degrees = (slope * 180) / Math.PI;
  // In a narrow plot this caption would run off the edge, so there it starts further left and stands a line higher.
  const captionAt = Math.min(12, right - ridgeX - CAPTION_WIDTH);
  const lift = captionAt < 0 ? 12 : 0;
  const drawing = html`<path class="attainable" d="M${startX} ${bottom}V${startY}L${ridgeX} ${ridgeY}H${right}V${bottom}z"/>
<path class="roof" d="M${startX} ${startY}L${ridgeX} ${ridgeY}H${right}"/>
<text class="ceiling start" x="${ridgeX + captionAt}" y="${ridgeY - 9 - lift}">Arithmetic: ${figure(gflops)} GFLOP/s</text>
<text class="ceiling end" x="-12" y="-9" transform="translate(${ridgeX} ${ridgeY}) rotate(${degrees})">Memory: ${figure(gbPerSecond)} GB/s</text>`;

  // A spot `along` a line from the ridge, at the height of the caption that lies above that line.
  const inCaption = (angle: number, along: number): Spot => ({
    x: ridgeX + along * Math.cos(angle) + 13 * Math.sin(angle),
    y: ridgeY + along * Math.sin(angle) - 13 * Math.cos(angle),
  });
  const ridge = { x: ridgeX, y: ridgeY };
  const obstacles = [
    ...boxesAlong({ x: startX, y: startY }, ridge, 2),
    ...boxesAlong(ridge, { x: right, y: ridgeY }, 2),
    ...boxesAlong(inCaption(0, captionAt), inCaption(0, captionAt + CAPTION_WIDTH), 8 + lift),
    ...boxesAlong(inCaption(slope, -12), inCaption(slope, -160), 8),
  ];
  return { drawing, obstacles };
}
