import { expose } from "comlink";
import {
  checkKernels,
  listenForEnd,
  type QuickCheck,
  type Report,
  renderHtml,
  runBenchmark,
  type TuningCache,
  tune,
} from "../../src/index.ts";

export type Selection = Pick<NonNullable<Parameters<typeof runBenchmark>[0]>, "suites" | "quick" | "filter">;

export interface Measured {
  report: Report;
  html: string;
}

type OnProgress = (text: string) => void;

const api = {
  async check(onCheck: (check: QuickCheck) => void, onCount: (count: number) => void): Promise<void> {
    for await (const check of checkKernels({ onCount })) await onCheck(check);
  },
  async measure(selection: Selection, tuningCache: TuningCache, onProgress: OnProgress): Promise<Measured> {
    const report = await runBenchmark({ ...selection, tuningCache, onProgress });
    return { report, html: renderHtml(report) };
  },
  tune({ quick }: Selection, tuningCache: TuningCache, onProgress: OnProgress): ReturnType<typeof tune> {
    return tune({ quick, tuningCache, onProgress });
  },
};

export type KernelsApi = typeof api;

listenForEnd();
expose(api);
