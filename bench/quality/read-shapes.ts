/** Reads a shape's caption back from its pixels. Whatever a picture does not show convincingly stays undefined. */
import type { Clip } from "../../src/data/clips/clip.ts";
import {
  BACKGROUND,
  COLOURS,
  type Colour,
  DIRECTIONS,
  type Direction,
  FIGURES,
  type Figure,
  HEADINGS,
  PALETTE,
  type Placement,
  type Rgb,
  rasterise,
  type Subject,
} from "../../src/data/clips/shapes.ts";

// Distances between colours, whose channels run from −1 to 1. The nearest two of the palette are 1.3 apart.
const MAX_BACKGROUND_ERROR = 0.4;
const MAX_COLOUR_ERROR = 0.45;
/** A pixel this far from the background is part of something. */
const MIN_CONTRAST = 0.7;
/** A pixel this far from every blend of the background and the object's colour is a stray. */
const STRAY_DISTANCE = 0.4;

/** Strays, as a share of the object's area. */
const MAX_STRAYS = 0.1;
/** The share of the visible pixels that must touch each other. */
const MIN_CONNECTED = 0.95;
/** The object's area, as a share of the square on the frame's shorter side. The data's least is 0.1. */
const MIN_AREA = 0.05;
/** Coverage this near to 0 or 1 is rounded, or faint noise over the whole background would outweigh the outline. */
const COVERAGE_NOISE = 0.1;

/** Intersection over union. A circle scores up to 0.87 as a square, and so does a diamond as a circle. */
const MIN_OVERLAP = 0.88;
/** Over the second best shape: a square with very round corners is neither. */
const MIN_LEAD = 0.04;
/** Half-covered pixels beyond the template's, as a share of its size. An average of shapes overlaps well, but is soft. */
const MAX_BLUR = 0.7;
/** In pixels. Any more, and an oblong by the frame's edge would pass as part of a square. */
const MAX_OVERHANG = 0.5;
const SEARCH_STEPS = [0.4, 0.2, 0.1];

/** As a share of the shorter side. The data's least is 0.3. */
const MIN_TRAVEL = 0.2;
/** Sideways, as a share of the travel. */
const MAX_DRIFT = 0.25;
/** How far a step may be from the mean step, as a share of it, unless it is within `STEP_NOISE` pixels. */
const MAX_STEP_ERROR = 0.6;
const STEP_NOISE = 0.35;
/** Growing to one side also moves a centroid. */
const MAX_AREA_RATIO = 1.35;

interface Moments {
  area: number;
  x: number;
  y: number;
}

interface Fit {
  shape: Figure;
  overlap: number;
  blur: number;
}

/** The one object in a frame. */
interface Region extends Moments {
  rgb: Rgb;
  /** [height, width] */
  coverage: Float32Array;
}

/**
 * Every frame must show one object of one colour on a plain dark background, or nothing is judged. After that the
 * attributes are separate, so a red blob is red and has no shape. Colour and shape must hold in every frame.
 */
export function judgeShape(clip: Clip): Partial<Subject> {
  const regions = Array.from({ length: clip.frames }, (_, frame) => findRegion(clip, frame));
  if (!regions.every((region) => region !== undefined)) return {};
  return {
    colour: unanimous(regions.map(colourOf)),
    shape: unanimous(regions.map((region) => figureOf(region, clip.width))),
    direction: directionOf(regions, Math.min(clip.height, clip.width)),
  };
}

/** A caption with no direction is matched, in that attribute, by a recognised object that has none. */
export function matchesCaption(clip: Clip, caption: string): Record<keyof Subject, boolean> {
  const words = caption.toLowerCase().split(/\W+/);
  const { colour, shape, direction } = judgeShape(clip);
  const asked = DIRECTIONS.find((word) => words.includes(word));
  return {
    colour: colour !== undefined && words.includes(colour),
    shape: shape !== undefined && words.includes(shape),
    direction: direction === asked && (direction ?? colour ?? shape) !== undefined,
  };
}

function findRegion({ height, width, channels, values }: Clip, frame: number): Region | undefined {
  const count = height * width;
  const own = values.subarray(frame * count * channels, (frame + 1) * count * channels);
  if (channels !== 3 || !own.every(Number.isFinite)) return undefined;
  const pixels = Array.from({ length: count }, (_, i): Rgb => [own[3 * i], own[3 * i + 1], own[3 * i + 2]]);
  const isBorder = (i: number): boolean => i < width || i >= count - width || (i + 1) % width < 2;
  const background = medianColour(pixels.filter((_, i) => isBorder(i)));
  if (distance(background, BACKGROUND) > MAX_BACKGROUND_ERROR) return undefined;

  const contrasts = pixels.map((pixel) => distance(pixel, background));
  const isVisible = contrasts.map((contrast) => contrast >= MIN_CONTRAST);
  const visible = contrasts.filter((_, i) => isVisible[i]);
  if (visible.length === 0 || largestGroup(isVisible, width) < MIN_CONNECTED * visible.length) return undefined;

  // The dimmer half holds the outline, which is blended with the background.
  const typical = median(visible);
  const rgb = medianColour(pixels.filter((_, i) => contrasts[i] >= typical));
  const { coverage, strays } = unmix(pixels, background, rgb);
  const moments = momentsOf(coverage, width);
  const isClear = moments.area >= MIN_AREA * Math.min(height, width) ** 2 && strays <= MAX_STRAYS * moments.area;
  return isClear ? { ...moments, rgb, coverage } : undefined;
}

/** Explains each pixel as a blend of two colours, and counts those that are not one. */
function unmix(pixels: Rgb[], background: Rgb, rgb: Rgb): { coverage: Float32Array; strays: number } {
  const [r, g, b] = rgb.map((value, c) => value - background[c]);
  const coverage = new Float32Array(pixels.length);
  let strays = 0;
  pixels.forEach((pixel, i) => {
    const offset: Rgb = [pixel[0] - background[0], pixel[1] - background[1], pixel[2] - background[2]];
    const along = (offset[0] * r + offset[1] * g + offset[2] * b) / (r * r + g * g + b * b);
    const share = Math.min(1, Math.max(0, along));
    if (distance(offset, [share * r, share * g, share * b]) > STRAY_DISTANCE) strays++;
    coverage[i] = denoise(share);
  });
  return { coverage, strays };
}

function denoise(share: number): number {
  return Math.min(1, Math.max(0, (share - COVERAGE_NOISE) / (1 - 2 * COVERAGE_NOISE)));
}

/** The size of the largest group of marked pixels that touch by their sides. */
function largestGroup(isMarked: boolean[], width: number): number {
  const isWaiting = [...isMarked];
  let largest = 0;
  for (let start = isWaiting.indexOf(true); start >= 0; start = isWaiting.indexOf(true, start)) {
    const group = [start];
    isWaiting[start] = false;
    for (const i of group) {
      for (const next of [i - width, i + width, i % width > 0 ? i - 1 : i, (i + 1) % width > 0 ? i + 1 : i]) {
        if (!isWaiting[next]) continue;
        isWaiting[next] = false;
        group.push(next);
      }
    }
    largest = Math.max(largest, group.length);
  }
  return largest;
}

function momentsOf(coverage: Float32Array, width: number): Moments {
  let [area, x, y] = [0, 0, 0];
  for (let i = 0; i < coverage.length; i++) {
    area += coverage[i];
    x += coverage[i] * ((i % width) + 0.5);
    y += coverage[i] * (Math.floor(i / width) + 0.5);
  }
  return { area, x: x / area, y: y / area };
}

function colourOf({ rgb }: Region): Colour | undefined {
  return COLOURS.find((colour) => distance(rgb, PALETTE[colour]) <= MAX_COLOUR_ERROR);
}

function figureOf(region: Region, width: number): Figure | undefined {
  const [best, second] = FIGURES.map((shape) => fit(shape, region, width)).sort((a, b) => b.overlap - a.overlap);
  const isClear = best.overlap >= MIN_OVERLAP && best.overlap - second.overlap >= MIN_LEAD && best.blur <= MAX_BLUR;
  return isClear ? best.shape : undefined;
}

/** Starts from the template with the region's area and centroid, and climbs from there. */
function fit(shape: Figure, region: Region, width: number): Fit {
  const template = new Float32Array(region.coverage.length);
  const height = template.length / width;
  const overlapAt = ({ x, y, size }: Placement): number => {
    const margin = size / 2 - MAX_OVERHANG;
    const inside = (centre: number, length: number): number => Math.min(length - margin, Math.max(margin, centre));
    rasterise(shape, { x: inside(x, width), y: inside(y, height), size }, width, template);
    return softOverlap(template, region.coverage);
  };

  const probe = { x: width / 2, y: height / 2, size: Math.min(height, width) };
  rasterise(shape, probe, width, template);
  const probed = momentsOf(template, width);
  const scale = Math.sqrt(region.area / probed.area);
  let placement = { x: region.x, y: region.y - scale * (probed.y - probe.y), size: scale * probe.size };
  let best = overlapAt(placement);
  for (const step of SEARCH_STEPS) {
    for (let before = -1; best > before; ) {
      before = best;
      for (const field of ["x", "y", "size"] as const) {
        for (const change of [step, -step]) {
          const moved = { ...placement, [field]: placement[field] + change };
          const overlap = overlapAt(moved);
          if (overlap > best) [placement, best] = [moved, overlap];
        }
      }
    }
  }
  const overlap = overlapAt(placement); // Also leaves the best template in place.
  return { shape, overlap, blur: (softness(region.coverage) - softness(template.map(denoise))) / placement.size };
}

/** Counts partly covered pixels: a half-covered one as 1, and a nearly empty or full one as almost nothing. */
function softness(coverage: Float32Array): number {
  return coverage.reduce((sum, share) => sum + (4 * share * (1 - share)) ** 2, 0);
}

function softOverlap(template: Float32Array, coverage: Float32Array): number {
  let intersection = 0;
  let union = 0;
  for (let i = 0; i < template.length; i++) {
    if (template[i] === 0) {
      union += coverage[i];
      continue;
    }
    const expected = denoise(template[i]);
    intersection += Math.min(expected, coverage[i]);
    union += Math.max(expected, coverage[i]);
  }
  return intersection / union;
}

function directionOf(path: Moments[], side: number): Direction | undefined {
  const areas = path.map(({ area }) => area);
  if (Math.max(...areas) > MAX_AREA_RATIO * Math.min(...areas)) return undefined;
  return DIRECTIONS.find((direction) => {
    const [dx, dy] = HEADINGS[direction];
    const along = path.map(({ x, y }) => x * dx + y * dy);
    const across = path.map(({ x, y }) => x * dy + y * dx);
    const travel = along[along.length - 1] - along[0];
    if (travel < MIN_TRAVEL * side || Math.max(...across) - Math.min(...across) > MAX_DRIFT * travel) return false;
    const step = travel / (path.length - 1);
    const allowed = Math.max(MAX_STEP_ERROR * step, STEP_NOISE);
    return along.slice(1).every((position, i) => Math.abs(position - along[i] - step) <= allowed);
  });
}

function unanimous<T>(votes: T[]): T | undefined {
  return votes.every((vote) => vote === votes[0]) ? votes[0] : undefined;
}

function distance(a: Rgb, b: Rgb): number {
  return Math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2);
}

function median(values: number[]): number {
  return Float64Array.from(values).sort()[values.length >> 1];
}

function medianColour(pixels: Rgb[]): Rgb {
  const channel = (c: number): number => median(pixels.map((pixel) => pixel[c]));
  return [channel(0), channel(1), channel(2)];
}
