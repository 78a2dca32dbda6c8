// What each chapter of docs/course/ says that its experiment will show. The numbers are those in the chapter's text.
import { expect } from "vitest";
import { EXPERIMENTS } from "../../demo/course/experiments/by-chapter.ts";
import { Probe } from "../../demo/course/experiments/probe.ts";

const within = (share: number, value: number) => (found: number) => Math.abs(found / value - 1) <= share;

/** `traced` holds with or without WebGPU, and `trained` needs it. Each gets the measured figures by label, with bytes in KiB. */
const CLAIMS = {
  "training-step": {
    traced(of) {
      expect(of.Parameters).toBe(180_800);
      expect(of["FLOPs in a step"]).toSatisfy(within(0.01, 6 * 180_800 * 512));
    },
    trained(of) {
      expect(of["Loss at step 1"]).toBeCloseTo(5.55, 1);
      expect(of["Loss at step 30"]).toBeLessThan(3.3);
    },
  },
  memory: {
    traced(of) {
      expect([of.Weights, of.Gradients, of["Optimizer state"] / 2].map(Math.round)).toEqual([706, 706, 706]);
      expect(of["Saved activations"] / 6656).toBeCloseTo(1.06, 2);
      expect(of["Saved, with twice the batch"]).toBe(2 * of["Saved activations"]);
    },
  },
  matmul: {
    // The gain is some tenfold, so a busy machine cannot hide it. The experiment throws if a variant fails its check.
    trained: (of) => expect(of["Speed of registers-8x8, over naive's"]).toBeGreaterThan(1),
  },
  "flash-attention": {
    traced(of) {
      expect(of["Extra without it, s = 128"]).toSatisfy(within(0.01, 1024));
      expect(of["Extra without it, s = 256"]).toSatisfy(within(0.01, 4096));
      expect(of["Extra without it, s = 256"]).toBeGreaterThan(of["Saved with flash, s = 256"]);
      expect(of["Saved with flash, s = 256"]).toBe(2 * of["Saved with flash, s = 128"]);
    },
    trained: (of) => expect(of["Loss without it"]).toBeCloseTo(of["Loss with flash"], 4),
  },
  precision: {
    traced(of) {
      expect(of["f32: model state"]).toBe(2825);
      expect(of["bf16: model state"]).toSatisfy(within(0.005, 3180));
      expect(of["bf16: saved activations"] / of["f32: saved activations"]).toBeCloseTo(0.5, 1);
      expect(of["fp8: saved activations"] / of["bf16: saved activations"]).toBeCloseTo(0.9, 1);
    },
    trained(of) {
      for (const name of ["bf16", "fp8"]) expect(of[`${name}: loss`]).toSatisfy(within(0.001, of["f32: loss"]));
    },
  },
  recomputation: {
    traced(of) {
      expect(of["Plain: saved activations"]).toSatisfy(within(0.01, 7000));
      expect(of["4 micro-batches: saved activations"]).toBe(of["Plain: saved activations"] / 4);
      expect(of["Recomputed: saved activations"]).toSatisfy(within(0.01, 780));
      expect(of["Recomputed: FLOPs over plain's"]).toBeCloseTo(1.25, 1);
    },
    trained(of) {
      for (const name of ["4 micro-batches", "Recomputed"]) {
        expect(of[`${name}: gradient's norm`]).toBeCloseTo(of["Plain: gradient's norm"], 4);
      }
    },
  },
  "data-parallelism": {
    traced(of) {
      expect(of["Sent by a rank, n = 2"]).toSatisfy(within(0.001, 706));
      expect(of["Without overlap: sent, n = 4"]).toSatisfy(within(0.001, 1060));
      expect(of["With overlap: sent, n = 4"]).toBe(of["Without overlap: sent, n = 4"]);
    },
    trained(of) {
      expect(of["Gradient's norm, n = 2"]).toBeCloseTo(of["Gradient's norm, n = 1"], 4);
      expect(of["Without overlap: exposed"]).toBeCloseTo(1, 6);
      expect(of["With overlap: exposed"]).toBeLessThan(0.9);
    },
  },
  zero: {
    traced(of) {
      expect(of["DDP: model state"]).toBe(2825);
      expect(["ZeRO-1", "ZeRO-2"].map((name) => of[`${name}: model state`] < 2825 / 2)).toEqual([false, true]);
      expect(of["ZeRO-3: model state"]).toSatisfy(within(0.005, 706));
      for (const name of ["DDP", "ZeRO-1", "ZeRO-2"]) expect(of[`${name}: sent`]).toSatisfy(within(0.005, 1060));
      expect(of["ZeRO-3: sent"] / (1.5 * 1060)).toBeCloseTo(0.94, 2);
    },
  },
  "tensor-parallelism": {
    traced(of) {
      expect(of["tp: sent"]).toSatisfy(within(0.005, 2304));
      expect(of["tp and sp: sent"] - of["tp: sent"]).toSatisfy(within(0.01, 4 * 128));
      expect(of["tp: saved activations"]).toSatisfy(within(0.03, (2 / 3) * 7026));
      expect(of["tp and sp: saved activations"]).toSatisfy(within(0.03, 7026 / 2));
    },
  },
  pipelines: {
    traced(of) {
      expect([of["GPipe: held by the first stage"], of["1F1B: held by the first stage"]]).toEqual([3386, 3386 / 2]);
      expect(of["1F1B: held by the last stage"]).toBe(of["GPipe: held by the last stage"] / 8);
    },
    // Unequal stages can only lengthen the bubble, so this holds however noisy the timings are.
    trained(of) {
      for (const name of ["GPipe", "1F1B"]) expect(of[`${name}: bubble`]).toBeGreaterThanOrEqual(0.37);
    },
  },
  "zero-bubble": {
    traced(of) {
      const sent = ["1F1B", "ZB-H1", "DualPipeV"].map((name) => Math.round(of[`${name}: sent by a middle stage`]));
      expect(sent).toEqual([256, 256, 512]);
    },
    trained(of) {
      expect(of["ZB-H1: bubble"]).toBeGreaterThan(0.125);
      expect(of["DualPipeV: bubble"]).toBeGreaterThan(0.0625);
    },
  },
  "context-parallelism": {
    traced(of) {
      expect(of["c = 2: sent round the ring"] / 1024).toBeCloseTo(1.02, 2);
      expect(of["c = 4: sent round the ring"] / 1280).toBeCloseTo(1.02, 2);
      expect(of["c = 4: saved activations"]).toBe(of["c = 2: saved activations"] / 2);
    },
    trained: (of) => expect(of["c = 4: loss"]).toBeCloseTo(of["c = 2: loss"], 4),
  },
  experts: {
    trained(of) {
      expect(of["No balance loss: busiest expert's share"]).toBeGreaterThan(0.45);
      expect(of["With it: busiest expert's share"]).toBeLessThan(0.25);
    },
  },
  optimizers: {
    traced(of) {
      expect([of["AdamW: optimizer state"], of["Muon: optimizer state"]].map(Math.round)).toEqual([1413, 837]);
    },
    trained(of) {
      expect(of["Muon: mean loss of the last 10 steps"]).toBeLessThan(of["AdamW: mean loss of the last 10 steps"]);
    },
  },
  diffusion: {
    trained(of) {
      expect(of["No prompt: blue pictures"]).toBeLessThanOrEqual(0.5);
      expect(of["“blue square”: blue pictures"]).toBeGreaterThan(0.85);
      expect(of["“blue square”, guided: blue pictures"]).toBeGreaterThan(0.85);
    },
  },
  lora: {
    traced: (of) => expect([of["Trained parameters, T"], Math.round(of["Model state"])]).toEqual([7168, 818]),
    trained(of) {
      expect(of["With a new adapter"]).toBe(of["Validation loss of the base"]);
      expect(of["After 10 steps of the adapter"]).toBeLessThan(of["Validation loss of the base"]);
    },
  },
  planning: {
    traced(of) {
      const gib = (label) => of[`405B: ${label}`] / 2 ** 20;
      expect(Math.round(gib("model state of a rank"))).toBe(18);
      expect(gib("all its memory, with cp = 1")).toBeGreaterThan(80);
      expect(gib("all its memory, with cp = 2")).toBeLessThan(80);
      expect(of["405B: simulated days"]).toSatisfy(within(0.2, 68));
    },
    trained(of, formulas) {
      expect(of["The same on 16 ranks"]).toBeCloseTo(of["Small run: gradient's norm on 1 rank"], 4);
      expect(of["Saved on the first of them"]).toBe(formulas["Saved on the first of them"]);
    },
  },
};

export async function checkClaims(chapter: string, hasGpu: boolean): Promise<void> {
  const findings = await Array.fromAsync(EXPERIMENTS[chapter](new Probe(hasGpu)));
  const figures = findings.filter(({ kind }) => kind === "figure");
  const byLabel = (pick) =>
    Object.fromEntries(figures.map((row) => [row.label, pick(row) / (row.unit === "bytes" ? 1024 : 1)]));

  // Bytes are never far from their formulas. With equal stages, a bubble is exactly its formula.
  for (const { label, unit, measured, formula } of figures) {
    if (hasGpu) expect(measured, label).toSatisfy(Number.isFinite);
    if (measured === undefined || !formula) continue;
    if (unit === "bytes") expect(measured, label).toSatisfy(within(0.1, formula.value));
    if (!hasGpu && label.endsWith("bubble")) expect(measured, label).toBeCloseTo(formula.value, 9);
  }
  const { traced, trained } = CLAIMS[chapter];
  const measured = byLabel((row) => row.measured);
  traced?.(measured);
  if (hasGpu)
    trained?.(
      measured,
      byLabel((row) => row.formula?.value),
    );
  // What a trace cannot give must be left open, and never made up.
  if (!hasGpu) expect(figures.filter(({ unit, measured }) => unit === "decimal" && measured !== undefined)).toEqual([]);
}
