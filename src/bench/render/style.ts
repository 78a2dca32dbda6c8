import { html, type Markup } from "./markup.ts";

/** How many `--hue-N` colours there are. */
export const HUES = 7;

export const STYLE: Markup = html`<style>
:root {
  --paper: light-dark(#f6f5f1, #12161b);
  --panel: light-dark(#ffffff, #1a1f26);
  --line: light-dark(#e3e1da, #2d343e);
  --ink: light-dark(#1d232b, #e7e9ec);
  --muted: light-dark(#5c6570, #9ba4b0);
  --problem: light-dark(#b3312c, #f28b84);
  --hue-0: light-dark(#2563a8, #79b2f0);
  --hue-1: light-dark(#c96a10, #f0a458);
  --hue-2: light-dark(#15855f, #5ccfa2);
  --hue-3: light-dark(#b8438a, #ee8fc6);
  --hue-4: light-dark(#6f4fc2, #b39df5);
  --hue-5: light-dark(#857a00, #d6cb55);
  --hue-6: light-dark(#0d8ba1, #5fd0e4);
}
* { box-sizing: border-box; margin: 0; }
html { background: var(--paper); color: var(--ink); font: 0.95rem / 1.5 Inter, system-ui, sans-serif; }
body { display: grid; gap: 1rem; max-width: 68rem; margin: auto; padding: clamp(0.75rem, 3vw, 2rem); }
header, section { min-width: 0; overflow-wrap: anywhere; }
section { padding: 1rem 1.25rem; border: 1px solid var(--line); border-radius: 0.6rem; background: var(--panel); }
h1 { margin-bottom: 0.4rem; font: 600 1.75rem / 1.15 Charter, "Iowan Old Style", Georgia, serif; }
h2 { font-size: 1rem; font-weight: 600; }
.fact, .note { color: var(--muted); }
.note, .legend { font-size: 0.85rem; }
.warning { margin-top: 0.6rem; padding-left: 0.75rem; border-left: 3px solid; font-weight: 600; }
.problem { color: var(--problem); }
.scroll { margin-top: 0.75rem; overflow-x: auto; }

table { width: 100%; border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.6rem; text-align: left; white-space: nowrap; }
thead th { border-bottom: 1px solid var(--line); color: var(--muted); font-weight: 400; }
tbody tr:hover, .group { background: var(--paper); }
.group th { color: var(--muted); font-weight: 400; }
.default { font-weight: 600; }
.number { text-align: right; }
.group ~ tr > td:first-child { padding-left: 1.5rem; }
.number + .words { padding-left: 2rem; }

.roofline { display: block; margin: 0.75rem auto 0; }
.roofline.narrow { display: none; max-width: 28rem; }
@media (max-width: 48rem) {
  section { padding-inline: 0.75rem; }
  .roofline.wide { display: none; }
  .roofline.narrow { display: block; }
}
.roofline text { fill: var(--muted); font-size: 13px; text-anchor: middle; }
.roofline .start { text-anchor: start; }
.roofline .end { text-anchor: end; }
.roofline .ceiling { fill: var(--ink); font-weight: 600; }
.roofline .name { fill: currentColor; font-size: 11px; }
.leader { stroke: currentColor; stroke-width: 0.7; opacity: 0.6; }
.grid { stroke: var(--line); }
.roof { fill: none; stroke: var(--ink); stroke-width: 2; }
.attainable { fill: var(--ink); opacity: 0.035; }
.mark { fill: transparent; stroke: currentColor; stroke-width: 1.4; scale: 0.8; }
.mark.filled { fill: currentColor; stroke: var(--panel); stroke-width: 1; scale: 1.35; }
g:hover > .mark { stroke: var(--ink); }
.legend { display: flex; flex-wrap: wrap; gap: 0.25rem 1.25rem; margin-top: 0.5rem; padding: 0; list-style: none; }
.legend svg { width: 1rem; margin-right: 0.35rem; vertical-align: -0.2rem; }
</style>`;
