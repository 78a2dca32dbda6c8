import { InputError } from "../errors.ts";
import { usesDawn } from "../gpu/implementation.ts";
import { usablePins } from "../kernels/ladders.ts";
import { type Pinned, tuningFor } from "../kernels/tuning.ts";
import { readTuning, type TuningCache } from "../train/tuning-cache.ts";
import { VERSION } from "../version.ts";
import { measureCeilings } from "./ceilings.ts";
import { collectiveJobs } from "./collectives.ts";
import { kernelJobs } from "./kernels.ts";
import { layoutJobs } from "./layouts.ts";
import { modelJobs } from "./models.ts";
import { type Job, type Plan, type Results, TIERS, type Tier, tierOf } from "./plan.ts";
import { REPORT_FORMAT, type Report } from "./report.ts";
import { type Rig, withRig } from "./rig.ts";

export const SUITES = ["kernels", "models", "parallel"] as const;

export type Suite = (typeof SUITES)[number];

export interface BenchmarkOptions {
  /** Each is run in full. Without any, a selection from all three takes about a minute. */
  suites?: Suite[];
  /** A smoke run, with few cases and short samples. */
  quick?: boolean;
  /** Keeps the results whose ids contain this, in either case. */
  filter?: string;
  /** Only read, so that the defaults are the ones that training would use. */
  tuningCache?: TuningCache;
  /** The bytes that a software adapter may give a model. */
  hostMemory?: number;
  onProgress?(text: string): void;
  signal?: AbortSignal;
}

const JOBS: Record<Suite, (plan: Plan) => Job[]> = {
  kernels: kernelJobs,
  models: modelJobs,
  parallel: (plan) => [...collectiveJobs(plan), ...layoutJobs(plan)],
};

/** A kernel that fails its check does not end the run: its result has a `failure`, and no time. */
export function runBenchmark(options: BenchmarkOptions = {}): Promise<Report> {
  const { tuningCache, onProgress, signal } = options;
  return withRig(options, async (rig) => {
    const { adapter } = rig.gpu;
    const tuned = usablePins(tuningCache ? await readTuning(tuningCache, adapter.name) : {}, adapter.features);
    const jobsAt = planJobs(rig, options, tuned);
    if (adapter.class === "software") {
      onProgress?.(`${adapter.name} is a software adapter. It runs on the CPU, so its times say nothing of a GPU's.`);
    }
    onProgress?.("Measuring the adapter's ceilings.");
    const ceilings = await measureCeilings(rig);
    const jobs = jobsAt([tierOf(adapter, ceilings)]);

    const parts: Partial<Results>[] = [];
    for (const [index, job] of jobs.entries()) {
      signal?.throwIfAborted();
      onProgress?.(`${index + 1}/${jobs.length}  ${job.title}`);
      parts.push(await job.run(rig));
    }
    return {
      format: REPORT_FORMAT,
      version: VERSION,
      date: new Date().toISOString(),
      runtime: usesDawn() ? `${runtimeName()} with Dawn` : runtimeName(),
      adapter: { name: adapter.name, class: adapter.class, features: adapter.features },
      tuned,
      ceilings,
      kernels: parts.flatMap(({ kernels = [] }) => kernels),
      models: parts.flatMap(({ models = [] }) => models),
      collectives: parts.flatMap(({ collectives = [] }) => collectives),
      layouts: parts.flatMap(({ layouts = [] }) => layouts),
    };
  });
}

/** Throws what `runBenchmark` would for a filter that matches nothing, and times nothing. */
export async function checkFilter(options: BenchmarkOptions): Promise<void> {
  await withRig(options, async (rig) => planJobs(rig, options));
}

function planJobs({ gpu }: Rig, options: BenchmarkOptions, tuned: Pinned = {}): (tiers: readonly Tier[]) => Job[] {
  const { suites = [], quick, filter, hostMemory } = options;
  const { adapter } = gpu;
  const tuning = tuningFor(adapter, tuned);
  const depth = quick ? "quick" : suites.length > 0 ? "complete" : "plain";
  const chosen = SUITES.filter((suite) => suites.length === 0 || suites.includes(suite));
  const jobsAt = (tiers: readonly Tier[]): Job[] => {
    const plans = tiers.map((tier): Plan => ({ adapter, tuning, tier, depth, filter, hostMemory }));
    const jobs = plans.flatMap((plan) => chosen.flatMap((suite) => JOBS[suite](plan)));
    if (jobs.length > 0) return jobs;
    const examples = chosen.map((suite) => ({ kernels: "matmul", models: "llama", parallel: "all-reduce" })[suite]);
    const more = depth === "complete" ? "" : " Some rows appear only in a suite that is named and not quick.";
    throw new InputError(`The filter "${filter}" matches no benchmark. Try ${examples.join(" or ")}.${more}`);
  };
  // The tier is not known until the ceilings are, but a filter that matches in none can be refused now.
  jobsAt(adapter.class === "software" ? ["small"] : TIERS);
  return jobsAt;
}

/** Browsers name several products. The first of these that appears is the real one. */
function runtimeName(): string {
  const found = ["Deno", "Firefox", "Edg", "Chrome", "Safari"].map((name) =>
    navigator.userAgent.match(new RegExp(`${name}/[\\d.]+`)),
  );
  return found.find(Boolean)?.[0].replace("/", " ") ?? navigator.userAgent;
}
