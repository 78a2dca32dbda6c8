import { InputError } from "../errors.ts";
import type { AdapterSummary } from "../gpu/adapter.ts";
import { usesDawn } from "../gpu/implementation.ts";
import { type Pinned, tuningFor } from "../kernels/tuning.ts";
import { usablePins } from "../kernels/variants.ts";
import { readTuning, type TuningCache } from "../train/tuning/cache.ts";
import { IS_NODE } from "../util/runtime.ts";
import { VERSION } from "../version.ts";
import { measureCeilings } from "./ceilings.ts";
import { type Job, type Plan, possibleTiers, type Results, type Tier, tierOf } from "./plan.ts";
import { REPORT_FORMAT, type Report } from "./report.ts";
import { withRig } from "./rig.ts";
import { operationsOfShapes } from "./shape.ts";
import { collectiveJobs } from "./suites/collectives.ts";
import { kernelJobs } from "./suites/kernels.ts";
import { layoutJobs } from "./suites/layouts.ts";
import { modelJobs } from "./suites/models.ts";
import { smolLm2Jobs } from "./suites/smollm2.ts";

const SUITES = ["kernels", "models", "parallel"] as const;

export type Suite = (typeof SUITES)[number];

export interface BenchmarkOptions {
  /** Each is run in full. Without any, a selection from all three takes about a minute. */
  suites?: Suite[];
  /** A smoke run, with few cases and short samples. */
  quick?: boolean;
  /** Keeps the results whose ids contain this, in either case. */
  filter?: string;
  /** Matmuls or attentions, such as "nt 512x1536x576". All their variants are timed, in place of the suites. */
  shapes?: string[];
  /** Only read, so that the defaults are the ones that training would use. */
  tuningCache?: TuningCache;
  /** The bytes that a software adapter may give a model. */
  hostMemory?: number;
  onProgress?(text: string): void;
  signal?: AbortSignal;
}

export interface ListedResult {
  id: string;
  /** Those of the adapter's possible tiers in which it is run. */
  tiers: Tier[];
}

const JOBS: Record<Suite, (plan: Plan) => Job[]> = {
  kernels: kernelJobs,
  models: (plan) => [...modelJobs(plan), ...smolLm2Jobs(plan)],
  parallel: (plan) => [...collectiveJobs(plan), ...layoutJobs(plan)],
};

const EXAMPLE_FILTERS: Record<Suite, string> = { kernels: "matmul", models: "llama", parallel: "all-reduce" };

/** A kernel that fails its check does not end the run: its result has a `failure`, and no time. */
export function runBenchmark(options: BenchmarkOptions = {}): Promise<Report> {
  const { onProgress, signal } = options;
  return withRig(options, async (rig) => {
    const { adapter } = rig.gpu;
    const tuned = await tunedPins(adapter, options);
    const jobsAt = planJobs(adapter, options, tuned);
    if (adapter.class === "software") {
      onProgress?.(`${adapter.name} is a software adapter. It runs on the CPU, so its times say nothing of a GPU's.`);
    }
    onProgress?.("Measuring the adapter's ceilings.");
    const ceilings = await measureCeilings(rig);
    const jobs = jobsAt(tierOf(adapter, ceilings));
    if (jobs.length === 0) throw unmatchedFilter(options);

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
      decoding: parts.flatMap(({ decoding = [] }) => decoding),
      collectives: parts.flatMap(({ collectives = [] }) => collectives),
      layouts: parts.flatMap(({ layouts = [] }) => layouts),
      skipped: parts.flatMap(({ skipped = [] }) => skipped),
    };
  });
}

/** The ids that `runBenchmark` would give. It times nothing, and throws the same errors for bad options. */
export function listBenchmarks(options: BenchmarkOptions): Promise<ListedResult[]> {
  return withRig(options, async ({ gpu: { adapter } }) => {
    const jobsAt = planJobs(adapter, options, await tunedPins(adapter, options));
    const listed = possibleTiers(adapter).flatMap((tier) =>
      jobsAt(tier).flatMap(({ ids }) => ids.map((id) => ({ id, tier }))),
    );
    return [...Map.groupBy(listed, ({ id }) => id)].map(([id, own]) => ({ id, tiers: own.map(({ tier }) => tier) }));
  });
}

async function tunedPins(adapter: AdapterSummary, { tuningCache }: BenchmarkOptions): Promise<Pinned> {
  return usablePins((await readTuning(tuningCache, adapter)).pinned, adapter.features);
}

/** Checks the options, and returns how to get the jobs once the tier is known. */
function planJobs(adapter: AdapterSummary, options: BenchmarkOptions, tuned: Pinned): (tier: Tier) => Job[] {
  const { suites = [], shapes = [], quick, filter, hostMemory } = options;
  const other = suites.find((suite) => suite !== "kernels");
  if (shapes.length > 0 && other) throw new InputError(`A shape is timed by the kernels suite, and not by ${other}.`);
  const ownOperations = shapes.length > 0 ? operationsOfShapes(shapes, adapter) : undefined;
  const tuning = tuningFor(adapter, tuned);
  const depth = quick ? "quick" : suites.length > 0 ? "complete" : "plain";
  const jobsAt = (tier: Tier): Job[] =>
    suitesOf(options).flatMap((suite) =>
      JOBS[suite]({ adapter, tuning, tier, depth, filter, ownOperations, hostMemory }),
    );
  // The tier is not known until the ceilings are, but a filter that matches in none can be refused now.
  if (possibleTiers(adapter).every((tier) => jobsAt(tier).length === 0)) throw unmatchedFilter(options);
  return jobsAt;
}

function suitesOf({ suites = [], shapes = [] }: BenchmarkOptions): Suite[] {
  if (shapes.length > 0) return ["kernels"];
  return SUITES.filter((suite) => suites.length === 0 || suites.includes(suite));
}

function unmatchedFilter(options: BenchmarkOptions): InputError {
  const { suites = [], shapes = [], quick, filter } = options;
  const fault = `The filter "${filter}" matches no benchmark.`;
  if (shapes.length > 0) return new InputError(`${fault} Without it, --list shows the variants for your shape.`);
  const examples = suitesOf(options).map((suite) => EXAMPLE_FILTERS[suite]);
  const more = suites.length > 0 && !quick ? "" : " Some rows appear only in a suite that is named and not quick.";
  return new InputError(`${fault} Try ${examples.join(" or ")}, or see the ids with --list.${more}`);
}

/** Browsers name several products. The first of these that appears is the real one. */
function runtimeName(): string {
  if (IS_NODE) return `Node ${process.versions.node}`;
  const found = ["Deno", "Firefox", "Edg", "Chrome", "Safari"].map((name) =>
    navigator.userAgent.match(new RegExp(`${name}/[\\d.]+`)),
  );
  return found.find(Boolean)?.[0].replace("/", " ") ?? navigator.userAgent;
}
