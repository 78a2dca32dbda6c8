/** Tuning on first use. We cannot measure every GPU, so a run measures the one that it meets, for its own shapes. */
import { transfer } from "comlink";
import { messageOf } from "../../errors.ts";
import type { AdapterSummary } from "../../gpu/adapter.ts";
import { type Pinned, type Tuning, tuningFor } from "../../kernels/tuning.ts";
import { sum } from "../../util/math.ts";
import { startServices } from "../cluster/start-services.ts";
import type { Recipe } from "../recipe/fields.ts";
import { type CacheEntry, type TuningCache, updateTuning } from "./cache.ts";
import type { Finding, SearchEvent, SearchRequest } from "./search.ts";
import { chosenFor, type Task, takesTensorCores, variantKey } from "./tasks.ts";
import { transferWinners } from "./transfer.ts";
import { stoppedEarly, type TunerMessage } from "./tuner.ts";
import { traceWorkload } from "./workload.ts";

const BUDGET_MS = 10_000;
/** The tuner begins nothing that it expects to overrun. If a compile surprises it, it is cut off this much later. */
const GRACE_MS = 2000;
/** Tuning has to save a sixth of a run this long to pay for itself. */
const LONG_ENOUGH_MS = 60_000;
const PROGRESS_EVERY_MS = 250;

export interface TuningProgress {
  /** How much of its time the tuner has used, from 0 to 1. Only the last report has 1. */
  share: number;
  /** How many of the run's shapes have been timed, and how many there are to time. */
  timed: number;
  shapes: number;
  /** In the last report, what the tuning has achieved, in words. */
  summary?: string;
}

export interface TuningRun {
  recipe: Recipe;
  stepsLeft: number;
  cache?: TuningCache;
  onProgress?(progress: TuningProgress): void;
  onWarning(text: string): void;
}

/** The tasks that a run should tune before it starts, if any. `shapes` are those that the cache knows. */
export function tasksToTune(
  { recipe, stepsLeft }: Pick<TuningRun, "recipe" | "stepsLeft">,
  adapter: AdapterSummary,
  { pinned, shapes }: CacheEntry,
): Task[] {
  const { tune, tensorCores } = recipe.trainer;
  if (tune === false || stepsLeft === 0 || (tune === "auto" && adapter.class === "software")) return [];
  const { tasks, typicalStepMs } = traceWorkload(recipe, tuningFor(adapter, pinned));
  if (tune === "auto" && stepsLeft * typicalStepMs < LONG_ENOUGH_MS) return [];
  // Tensor cores, or a pin for a whole operation, overrule the pin for a shape, so there would be no point in timing
  // it.
  const isOverruled = (task: Task): boolean => !!pinned[task.tunable] || (!!tensorCores && takesTensorCores(task));
  const open = tasks.filter((task) => shapes[task.key] !== "timed" && !isOverruled(task));
  return open.every(({ key }) => key in shapes) ? [] : open;
}

/** Returns the pins to add to those that are `known`. A tuning that fails costs a warning, and never the run. */
export async function tuneOnFirstUse(run: TuningRun, adapter: AdapterSummary, known: CacheEntry): Promise<Pinned> {
  const start = Date.now();
  const tasks = tasksToTune(run, adapter, known);
  if (tasks.length === 0) return {};

  const findings = new Map<string, Finding>();
  const barred = new Set<string>();
  let loads: Pinned = {};
  const hear = (event: SearchEvent): void => {
    if ("finding" in event) findings.set(event.finding.task.key, event.finding);
    else if ("loads" in event) loads = event;
    else run.onWarning(event.warning);
    if ("barred" in event) barred.add(event.barred);
  };
  const show = (share: number, summary?: string): void =>
    run.onProgress?.({ share, timed: findings.size, shapes: tasks.length, summary });
  show(0);
  const tuning = tuningFor(adapter, known.pinned);
  const ticker = setInterval(() => show(Math.min(0.99, (Date.now() - start) / BUDGET_MS)), PROGRESS_EVERY_MS);
  await searchInWorker({ tasks, tuning, choosesLoads: !known.pinned.loads }, start + BUDGET_MS, hear).finally(() =>
    clearInterval(ticker),
  );
  const found = trusted([...findings.values()], barred);
  const loading: Tuning = { ...tuning, pinned: { ...tuning.pinned, ...loads } };
  const pinned: Pinned = Object.assign(
    { ...loads, ...transferWinners(tasks, found, loading, adapter) },
    ...found.map((finding) => finding.pinned),
  );
  const tuned = { ...tuning, pinned: { ...tuning.pinned, ...pinned } };
  const changed = tasks.filter((task) => chosenFor(task, tuned) !== chosenFor(task, tuning));
  show(1, describe(found, tasks.length, changed.length, Date.now() - start));
  // If the compiles took all the time, the next run may do better, since drivers keep the shaders that they compile.
  if (found.length === 0) return pinned;

  const shapes: CacheEntry["shapes"] = Object.fromEntries(
    tasks.map(({ key }) => [key, findings.has(key) ? "timed" : "skipped"]),
  );
  const add = (entry: CacheEntry): CacheEntry => ({
    pinned: { ...entry.pinned, ...pinned },
    shapes: { ...entry.shapes, ...shapes },
  });
  try {
    if (run.cache) await updateTuning(run.cache, adapter, add);
  } catch (error) {
    run.onWarning(`The cache of tuned kernels cannot be written, so the next run will tune again. ${messageOf(error)}`);
  }
  return pinned;
}

/** A variant that was wrong for one shape is not trusted with any, even one that it had won before. */
export function trusted(findings: readonly Finding[], barred: ReadonlySet<string>): Finding[] {
  return findings.filter(({ task, winner }) => !barred.has(variantKey(task.tunable, winner)));
}

async function searchInWorker(
  request: SearchRequest,
  deadline: number,
  hear: (event: SearchEvent) => void,
): Promise<void> {
  const ended = Promise.withResolvers<void>();
  const stop = (error: unknown): void => {
    hear(stoppedEarly(error));
    ended.resolve();
  };
  const { services, end } = startServices(1, (_, error) => stop(error));
  const { port1: reports, port2 } = new MessageChannel();
  reports.onmessage = ({ data }: MessageEvent<TunerMessage>) => (data === "done" ? ended.resolve() : hear(data));
  services[0].then((service) => service.tune({ ...request, deadline }, transfer(port2, [port2]))).catch(stop);
  const cutOff = setTimeout(ended.resolve, deadline + GRACE_MS - Date.now());
  await ended.promise;
  clearTimeout(cutOff);
  reports.onmessage = null;
  reports.close();
  await end();
}

function describe(found: readonly Finding[], shapes: number, changed: number, ms: number): string {
  const before = sum(found.map(({ task }) => task.cost));
  const after = sum(found.map(({ task, speedup }) => task.cost / speedup));
  const gain =
    after < before ? ` Those that were timed run about ${(before / after).toPrecision(3)} times as fast.` : "";
  return `Tuning timed ${found.length} of ${shapes} shapes in ${Math.round(ms / 1000)} s, and changed the variant for ${changed}.${gain}`;
}
