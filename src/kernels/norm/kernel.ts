/**
 * RMSNorm and LayerNorm: y = x̂ · (gainOffset + gain) + bias, where x̂ = (x − mean) · scale.
 * RMSNorm is the case that takes the mean to be zero. An adaptive norm goes on to y · (1 + stretch) + shift, with a
 * stretch and a shift for each sample: see modulation/kernel.ts.
 */
import { type Binding, type Kernel, quadsIn } from "../kernel.ts";
import { LOAD_VECTOR } from "../modulation/kernel.ts";
import type { Term } from "../reduce/kernel.ts";
import { eachOf, rowGrid, teamReduction } from "../rows.ts";
import type { Tuning } from "../tuning.ts";

export interface NormSpec {
  rows: number;
  width: number;
  eps: number;
  subtractsMean: boolean;
  /** 1 for a zero-centred gain, which starts at 0, or for no gain; otherwise 0. */
  gainOffset: number;
  hasGain: boolean;
  hasBias: boolean;
  /** For an adaptive norm: how many vectors a sample has, and which two of them to use. It has no bias. */
  adaptive?: { vector_count: number; shift: number; stretch: number };
}

type Factor = "gain" | "vectors" | "owners";

/** What multiplies x̂, in the pieces that both kernels need. */
function factorOf({ hasGain, adaptive }: NormSpec): {
  buffers: Record<Factor, Binding | undefined>;
  declarations: string;
  start: string;
  value: string;
} {
  const gain = hasGain ? "(params.gain_offset + load_gain(quad))" : "params.gain_offset";
  return {
    buffers: {
      gain: hasGain ? "read quads" : undefined,
      vectors: adaptive && "read quads",
      owners: adaptive && "read ints",
    },
    declarations: adaptive ? LOAD_VECTOR : "",
    start: adaptive ? "let sample = load_owners(row);" : "",
    value: adaptive ? `${gain} * (1 + load_vector(sample, params.stretch, quad))` : gain,
  };
}

function nameOf({ subtractsMean, adaptive }: NormSpec): string {
  return `${adaptive ? "adaptive-" : ""}${subtractsMean ? "layer" : "rms"}-norm`;
}

/** `stats` is [rows, 2]: each row's mean and scale, kept for the backward pass. */
export function normKernel(spec: NormSpec, tuning: Tuning): Kernel<"x" | Factor | "bias" | "y" | "stats"> {
  const { rows, width, eps, subtractsMean, gainOffset, hasBias, adaptive } = spec;
  const grid = rowGrid(tuning, rows, quadsIn(width));
  const factor = factorOf(spec);
  const shift = adaptive ? " + load_vector(sample, params.shift, quad)" : hasBias ? " + load_bias(quad)" : "";
  // The mean goes first because E[x²] − E[x]² cancels badly.
  const findMean = /* wgsl */ `
    var sum = vec4f(0);
    ${eachOf("quad", "params.quads")} { sum += load_x(start + quad); }
    let mean = team_sum(sum4(sum)) / f32(params.width);`;
  return {
    name: nameOf(spec),
    buffers: {
      x: "read quads",
      ...factor.buffers,
      bias: hasBias ? "read quads" : undefined,
      y: "write quads",
      stats: "write quads",
    },
    sizes: { width, quads: quadsIn(width), ...adaptive },
    scalars: { eps, gain_offset: gainOffset },
    grid,
    code: () => /* wgsl */ `
      ${teamReduction(grid, "sum")}
      ${factor.declarations}

      // One team owns one row.
      fn run(row: u32) {
        let start = row * params.quads;
        ${subtractsMean ? findMean : "let mean = 0.0;"}
        var squares = vec4f(0);
        ${eachOf("quad", "params.quads")} {
          let centred = trim(load_x(start + quad) - mean, quad, params.width);
          squares += centred * centred;
        }
        let scale = inverseSqrt(team_sum(sum4(squares)) / f32(params.width) + params.eps);
        if (lane == 0) { store_stats(row, vec4f(mean, scale, 0, 0)); }
        ${factor.start}
        ${eachOf("quad", "params.quads")} {
          let normed = trim((load_x(start + quad) - mean) * scale, quad, params.width);
          store_y(start + quad, normed * ${factor.value}${shift});
        }
      }`,
    flops: 5 * rows * width,
  };
}

/** With g = d_y · factor:  d_x = scale · (g − mean(g) − x̂ · mean(g · x̂)).  RMSNorm has no mean(g) term. */
export function normGradientKernel(spec: NormSpec, tuning: Tuning): Kernel<"x" | Factor | "stats" | "d_y" | "d_x"> {
  const { rows, width, subtractsMean, gainOffset, adaptive } = spec;
  const grid = rowGrid(tuning, rows, quadsIn(width));
  const factor = factorOf(spec);
  const loadTerms = /* wgsl */ `
    let normed = (load_x(start + quad) - stats.x) * stats.y;
    let g = load_d_y(start + quad) * ${factor.value};`;
  return {
    name: `${nameOf(spec)}-dx`,
    buffers: { x: "read quads", d_y: "read quads", ...factor.buffers, stats: "read quads", d_x: "write quads" },
    sizes: { width, quads: quadsIn(width), ...adaptive },
    scalars: { gain_offset: gainOffset },
    grid,
    code: () => /* wgsl */ `
      ${teamReduction(grid, "sum")}
      ${factor.declarations}

      // One team owns one row.
      fn run(row: u32) {
        let start = row * params.quads;
        let stats = load_stats(row);
        ${factor.start}
        var sum = vec4f(0);
        var along = vec4f(0);
        ${eachOf("quad", "params.quads")} {
          ${loadTerms}
          sum += g;
          along += g * normed;
        }
        let mean_g = ${subtractsMean ? "team_sum(sum4(sum)) / f32(params.width)" : "0.0"};
        let mean_along = team_sum(sum4(along)) / f32(params.width);
        ${eachOf("quad", "params.quads")} {
          ${loadTerms}
          store_d_x(start + quad, trim(stats.y * (g - mean_g - normed * mean_along), quad, params.width));
        }
      }`,
    flops: 10 * rows * width,
  };
}

const SCALED_GRADIENT = "load_d_y(at) * (load_x(at) - load_stats(row).x) * load_stats(row).y";

/** The gain and the stretch multiply each other, so each one's gradient has the other in it. */
export function gainGradient({ adaptive }: NormSpec): Term<"x" | "stats" | "d_y" | "vectors" | "owners"> {
  const stretch = "load_vectors((load_owners(row) * params.vector_count + params.stretch) * params.quads + quad)";
  return {
    name: "norm-dgain",
    buffers: {
      x: "read quads",
      stats: "read quads",
      d_y: "read quads",
      vectors: adaptive && "read quads",
      owners: adaptive && "read ints",
    },
    sizes: adaptive,
    expression: adaptive ? `${SCALED_GRADIENT} * (1 + ${stretch})` : SCALED_GRADIENT,
  };
}

export function stretchGradient({ hasGain }: NormSpec): Term<"x" | "stats" | "d_y" | "gain"> {
  return {
    name: "norm-dstretch",
    buffers: { x: "read quads", stats: "read quads", d_y: "read quads", gain: hasGain ? "read quads" : undefined },
    expression: hasGain ? `${SCALED_GRADIENT} * load_gain(quad)` : SCALED_GRADIENT,
  };
}
