/** The roofline plot: each kernel's speed against its FLOPs a byte, under the two measured ceilings. */
import type { KernelResult, Report } from "../report.ts";
import { type LogAxis, logAxis } from "./log-axis.ts";
import { html, type Markup } from "./markup.ts";
import { caseOf } from "./outline.ts";
import { HUES } from "./style.ts";
import { figure, gigaRate } from "./units.ts";

const [WIDTH, HEIGHT] = [960, 460];
const [LEFT, RIGHT, TOP, BOTTOM] = [68, WIDTH - 24, 12, HEIGHT - 50];

/** Centred on the origin, and about equal in area. */
const SHAPES = ["M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0", "M-4.5-4.5h9v9h-9z", "M0-6l6 10h-12z"];

interface Point {
  kernel: KernelResult;
  intensity: number;
  gflops: number;
}

export function roofline({ kernels, ceilings }: Report): Markup | undefined {
  const points = kernels.flatMap(pointOf);
  const ridge = ceilings.gflops / ceilings.gbPerSecond;
  if (points.length === 0 || !isPlottable(ridge)) return undefined;
  // Both slopes of the roof stay in view, wherever the points are.
  const x = logAxis([ridge / 4, ridge * 4, ...points.map(({ intensity }) => intensity)], LEFT, RIGHT);
  const y = logAxis([ceilings.gflops / 4, ceilings.gflops * 1.2, ...points.map(({ gflops }) => gflops)], BOTTOM, TOP);
  const operations = [...new Set(points.map(({ kernel }) => kernel.operation))];
  const defaultsOnTop = points.toSorted((a, b) => Number(a.kernel.isDefault) - Number(b.kernel.isDefault));
  const marks = defaultsOnTop.map(({ kernel, intensity, gflops }) => {
    const title = `${caseOf(kernel)}, ${kernel.variant}: ${figure(gflops)} GFLOP/s at ${figure(intensity)} FLOPs a byte`;
    const shape = mark(kernel.operation, operations, kernel.isDefault);
    return html`<g transform="translate(${x.place(intensity)} ${y.place(gflops)})"><title>${title}</title>${shape}</g>\n`;
  });
  const legend = operations.map(
    (operation) =>
      html`<li><svg viewBox="-8 -8 16 16" aria-hidden="true">${mark(operation, operations, true)}</svg>${operation}</li>`,
  );
  return html`<section>
<h2>Roofline</h2>
<p class="note">Filled marks are the defaults, and hollow ones the other variants. The nearer the roof, the less is left to gain.</p>
<div class="scroll" tabindex="0"><svg class="roofline" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Roofline plot of the Kernels table">
${grid(x, y)}${roof(ceilings, x, y)}${marks}</svg></div>
<ul class="legend">${legend}</ul>
</section>`;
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

/** Operations that share a first word, such as attention's two passes, share a hue and differ in shape. */
function mark(operation: string, operations: readonly string[], isDefault: boolean): Markup {
  const familyOf = (name: string): string => name.split(" ")[0];
  const hue = [...new Set(operations.map(familyOf))].indexOf(familyOf(operation)) % HUES;
  const siblings = operations.filter((other) => familyOf(other) === familyOf(operation));
  const shape = SHAPES[siblings.indexOf(operation) % SHAPES.length];
  const kind = isDefault ? "mark filled" : "mark";
  return html`<path class="${kind}" style="color: var(--hue-${hue})" d="${shape}"/>`;
}

function grid(x: LogAxis, y: LogAxis): Markup {
  const label = (tick: number): string => tick.toLocaleString("en", { maximumSignificantDigits: 1 });
  const columns = x.ticks.map(
    (tick) => html`<path class="grid" d="M${x.place(tick)} ${TOP}V${BOTTOM}"/>
<text x="${x.place(tick)}" y="${BOTTOM + 20}">${label(tick)}</text>`,
  );
  const rows = y.ticks.map(
    (tick) => html`<path class="grid" d="M${LEFT} ${y.place(tick)}H${RIGHT}"/>
<text class="end" x="${LEFT - 8}" y="${y.place(tick) + 4}">${label(tick)}</text>`,
  );
  return html`${columns}${rows}
<text x="${(LEFT + RIGHT) / 2}" y="${HEIGHT - 6}">Arithmetic intensity, FLOPs a byte</text>
<text transform="translate(14 ${(TOP + BOTTOM) / 2}) rotate(-90)">GFLOP/s</text>`;
}

function roof({ gflops, gbPerSecond }: Report["ceilings"], x: LogAxis, y: LogAxis): Markup {
  // The slope enters by the left edge or the bottom one, whichever it meets last.
  const start = Math.max(x.min, y.min / gbPerSecond);
  const [startX, startY] = [x.place(start), y.place(start * gbPerSecond)];
  const [ridgeX, ridgeY] = [x.place(gflops / gbPerSecond), y.place(gflops)];
  const degrees = (Math.atan2(ridgeY - startY, ridgeX - startX) * 180) / Math.PI;
  return html`<path class="attainable" d="M${startX} ${BOTTOM}V${startY}L${ridgeX} ${ridgeY}H${RIGHT}V${BOTTOM}z"/>
<path class="roof" d="M${startX} ${startY}L${ridgeX} ${ridgeY}H${RIGHT}"/>
<text class="ceiling start" x="${ridgeX + 12}" y="${ridgeY - 9}">Arithmetic: ${figure(gflops)} GFLOP/s</text>
<text class="ceiling end" x="-12" y="-9" transform="translate(${ridgeX} ${ridgeY}) rotate(${degrees})">Memory: ${figure(gbPerSecond)} GB/s</text>`;
}
