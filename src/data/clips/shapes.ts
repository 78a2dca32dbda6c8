/** Pictures of one coloured shape, still or moving. Everything about them is known, so a program can judge samples. */
import { randomKey, uniformAt } from "../random.ts";
import type { Clip, ClipEntry, ClipOptions, ClipShape } from "./clip.ts";

export const COLOURS = ["red", "green", "blue", "yellow"] as const;
export const FIGURES = ["circle", "square", "triangle"] as const;
export const DIRECTIONS = ["left", "right", "up", "down"] as const;

export type Colour = (typeof COLOURS)[number];
export type Figure = (typeof FIGURES)[number];
export type Direction = (typeof DIRECTIONS)[number];
export type Rgb = readonly [number, number, number];
type Range = readonly [low: number, high: number];

/** What a caption says. A still has no direction. */
export interface Subject {
  colour: Colour;
  shape: Figure;
  direction?: Direction;
}

/** The centre and side of a shape's bounding square, in pixels from the frame's top left corner. */
export interface Placement {
  x: number;
  y: number;
  size: number;
}

export const BACKGROUND: Rgb = [-0.9, -0.9, -0.9];
export const PALETTE: Record<Colour, Rgb> = {
  red: [0.85, -0.6, -0.6],
  green: [-0.6, 0.6, -0.4],
  blue: [-0.55, -0.15, 0.9],
  yellow: [0.9, 0.7, -0.6],
};
export const HEADINGS: Record<Direction, readonly [x: number, y: number]> = {
  left: [-1, 0],
  right: [1, 0],
  up: [0, -1],
  down: [0, 1],
};

const ENTRY_COUNT = 12_000;
const SUBJECT_COUNT = 6;
const FPS = 8;
// Shares of the frame's shorter side. The largest moving shape and the longest travel still fit in it together.
const STILL_SIZE: Range = [0.5, 0.7];
/** A model that is asked about shapes tells circles from squares far sooner if they are large. */
const CLOSE_UP_SIZE: Range = [0.6, 0.9];
const MOVING_SIZE: Range = [0.45, 0.55];
const TRAVEL: Range = [0.3, 0.4];
const LINES_PER_ROW = 4;

/** A shape's width as a share of its size, at a depth from 0 (its top) to 1 (its bottom). */
const WIDTH_AT: Record<Figure, (depth: number) => number> = {
  circle: (depth) => 2 * Math.sqrt(Math.max(0, depth * (1 - depth))),
  square: () => 1,
  triangle: (depth) => depth,
};

export function shapeEntries({ imageSize, patch, frames, keepsProportions }: ClipOptions): ClipEntry[] {
  const sides = [imageSize];
  for (let side = imageSize - patch; keepsProportions && side >= imageSize / 2; side -= patch) sides.push(side);
  const mixesStills = keepsProportions && frames > 1;
  const key = randomKey(0, "shapes", "sizes");
  return Array.from({ length: ENTRY_COUNT }, (_, index) => {
    const choose = (slot: number, count: number): number => Math.floor(uniformAt(key, 3 * index + slot) * count);
    const shape = { frames, height: sides[choose(0, sides.length)], width: sides[choose(1, sides.length)] };
    if (mixesStills) shape.frames = index % 2 === 0 ? 2 + choose(2, frames - 1) : 1;
    // Clips and stills are counted apart, or each kind would get only half of the colours.
    const subject = subjectAt(mixesStills ? index >> 1 : index, shape.frames > 1);
    const paints = { ink: PALETTE[subject.colour], paper: BACKGROUND };
    return {
      shape,
      caption: captionOf(subject),
      fps: subject.direction && FPS,
      load: async () => ({ clip: render(subject, paints, shape, randomKey(0, "shapes", index)) }),
    };
  });
}

/** A few pictures of one subject that is like none of the shapes, to fine-tune on: a white circle on purple. */
export function subjectEntries({ imageSize, frames }: ClipOptions): ClipEntry[] {
  const shape = { frames, height: imageSize, width: imageSize };
  const paints = { ink: [0.9, 0.9, 0.9], paper: [0.1, -0.7, 0.4] } as const;
  return Array.from({ length: SUBJECT_COUNT }, (_, index) => ({
    shape,
    caption: "sks circle",
    fps: frames > 1 ? FPS : undefined,
    load: async () => ({ clip: render({ shape: "circle" }, paints, shape, randomKey(0, "subject", index)) }),
  }));
}

/** A close-up still. Serial numbers go through the coloured shapes in turn, each with a place and size of its own. */
export function numberedStill(serial: number, height: number, width: number): Subject & { draw(): Clip } {
  const subject = subjectAt(serial, false);
  const paints = { ink: PALETTE[subject.colour], paper: BACKGROUND };
  return {
    ...subject,
    draw: () => render(subject, paints, { frames: 1, height, width }, randomKey(0, "stills", serial), CLOSE_UP_SIZE),
  };
}

/** Every caption of a still, or of a moving shape, once. */
export function shapeCaptions(isMoving: boolean): string[] {
  const length = COLOURS.length * FIGURES.length * (isMoving ? DIRECTIONS.length : 1);
  return Array.from({ length }, (_, serial) => captionOf(subjectAt(serial, isMoving)));
}

function subjectAt(serial: number, isMoving: boolean): Subject {
  const colour = serial % COLOURS.length;
  const shape = Math.floor(serial / COLOURS.length) % FIGURES.length;
  const round = Math.floor(serial / (COLOURS.length * FIGURES.length));
  // A Latin square: each round shows every direction, and four rounds give each coloured shape all of them.
  const direction = isMoving ? DIRECTIONS[(colour + shape + round) % DIRECTIONS.length] : undefined;
  return { colour: COLOURS[colour], shape: FIGURES[shape], direction };
}

function captionOf({ colour, shape, direction }: Subject): string {
  return direction ? `${colour} ${shape} moving ${direction}` : `${colour} ${shape}`;
}

function render(
  { shape, direction }: Omit<Subject, "colour">,
  { ink, paper }: { ink: Rgb; paper: Rgb },
  { frames, height, width }: ClipShape,
  key: number,
  sizes: Range = direction ? MOVING_SIZE : STILL_SIZE,
): Clip {
  const draw = (slot: number, [low, high]: Range): number => low + (high - low) * uniformAt(key, slot);
  const side = Math.min(height, width);
  const size = side * draw(0, sizes);
  const [travelX, travelY] = direction ? HEADINGS[direction].map((sign) => sign * side * draw(1, TRAVEL)) : [0, 0];
  const room = (length: number, travel: number): Range => {
    const margin = (size + Math.abs(travel)) / 2;
    return [margin, length - margin];
  };
  const midwayX = draw(2, room(width, travelX));
  const midwayY = draw(3, room(height, travelY));

  const values = new Float32Array(frames * height * width * 3);
  const coverage = new Float32Array(height * width);
  for (let frame = 0, at = 0; frame < frames; frame++) {
    const time = frames > 1 ? frame / (frames - 1) - 0.5 : 0;
    rasterise(shape, { x: midwayX + time * travelX, y: midwayY + time * travelY, size }, width, coverage);
    for (let pixel = 0; pixel < coverage.length; pixel++) {
      for (let c = 0; c < 3; c++) values[at++] = paper[c] + coverage[pixel] * (ink[c] - paper[c]);
    }
  }
  return { frames, height, width, channels: 3, values };
}

/** Sets `coverage`, [height, width], to the share of each pixel that the shape covers. */
export function rasterise(shape: Figure, { x, y, size }: Placement, width: number, coverage: Float32Array): void {
  coverage.fill(0);
  const top = y - size / 2;
  const end = Math.min(top + size, coverage.length / width);
  for (let row = Math.max(0, Math.floor(top)); row < end; row++) {
    // The lines divide only the part of the row that the shape reaches, so that flat edges move smoothly too.
    const from = Math.max(row, top);
    const thickness = (Math.min(row + 1, end) - from) / LINES_PER_ROW;
    for (let line = 0; line < LINES_PER_ROW; line++) {
      const reach = (size / 2) * WIDTH_AT[shape]((from + (line + 0.5) * thickness - top) / size);
      const left = Math.max(0, x - reach);
      const right = Math.min(width, x + reach);
      for (let column = Math.floor(left); column < right; column++) {
        coverage[row * width + column] += thickness * (Math.min(column + 1, right) - Math.max(column, left));
      }
    }
  }
}
