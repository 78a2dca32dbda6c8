// A made-up report, with round figures that a test can work out by hand.
import type { KernelResult, Report, Timing } from "../../src/bench/report.ts";

export const timed = (ms: number, spread = 0.02): Timing => ({ ms, spread, samples: 7 });

export function kernel(fields: Partial<KernelResult> = {}): KernelResult {
  const { operation = "matmul", size = "512×512×512", variant = "tiled" } = fields;
  const result = { isDefault: false, error: 2.1e-7, time: timed(10), flops: 2e8, bytes: 3e6 };
  return { id: `${operation}/${size}/${variant}`, operation, size, variant, ...result, ...fields };
}

export function report(fields: Partial<Report> = {}): Report {
  return {
    format: 1,
    version: "0.1.0",
    date: "2026-01-02T03:04:05.000Z",
    runtime: "Deno 2.9.6",
    adapter: { name: "llvmpipe (LLVM 19.1.7, 256 bits)", class: "software", features: ["shader-f16"] },
    ceilings: { gflops: 40, gbPerSecond: 10 },
    kernels: [
      kernel({ variant: "naive", time: timed(200) }),
      kernel({ isDefault: true }),
      kernel({ variant: "f16", error: 0.3, time: undefined, failure: "3 of 64 values are wrong." }),
      kernel({ operation: "rmsnorm", size: "4096×256", variant: "row", flops: 4e6, bytes: 8e6, time: timed(2) }),
    ],
    models: [
      {
        id: "llama/small",
        family: "llama",
        size: "small",
        parameters: 1_250_000,
        tokensPerStep: 512,
        flopsPerStep: 4e9,
        time: timed(400),
        firstStepMs: 2500,
        peakBytes: 48 * 2 ** 20,
        launches: 210,
        hostMicrosecondsPerLaunch: 3.2,
      },
    ],
    decoding: [{ id: "decoding", model: "tiny", promptTokens: 16, newTokens: 32, time: timed(8), firstTokenMs: 150 }],
    collectives: [{ id: "all-reduce/4/65536", name: "all-reduce", ranks: 4, bytes: 65536, time: timed(2) }],
    layouts: [
      {
        id: "pp=2",
        layout: "pp=2",
        workers: 2,
        time: timed(120),
        computeMs: 80,
        transferMs: 10,
        waitMs: 30,
        bytesSent: 2 ** 19,
        peakBytes: 2 ** 23,
        bubble: { replayed: 0.23, ideal: 0.2 },
      },
    ],
    ...fields,
  };
}
