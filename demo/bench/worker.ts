/** The float64 references compute for seconds at a time, which would freeze the page, so all the work is done here. */
import { expose } from "comlink";
import { type Report, renderHtml, runBenchmark, type TuningCache, tune } from "../../src/index.ts";

export type Settings = Pick<NonNullable<Parameters<typeof runBenchmark>[0]>, "suites" | "quick" | "filter">;

export interface Measured {
  report: Report;
  html: string;
}

export type Tuned = Awaited<ReturnType<typeof tune>>;

type OnProgress = (text: string) => void;

const jobs = {
  async measure(settings: Settings, tuningCache: TuningCache, onProgress: OnProgress): Promise<Measured> {
    const report = await runBenchmark({ ...settings, tuningCache, onProgress });
    return { report, html: renderHtml(report) };
  },
  tune({ quick }: Settings, tuningCache: TuningCache, onProgress: OnProgress): Promise<Tuned> {
    return tune({ quick, tuningCache, onProgress });
  },
};

export type Jobs = typeof jobs;

expose(jobs);
