/** What changed between two benchmark runs, leaving out what noise explains. */
import { InputError } from "../errors.ts";
import { REPORT_FORMAT, type Report, reportSchema, type Timing } from "./report.ts";

/** Two runs differ by this much even when the samples within each agree: clocks, heat and other programs vary. */
export const NOISE_FLOOR = 0.1;

export interface Change {
  id: string;
  oldMs: number;
  /** Absent if the result now fails its check, and so has no time. */
  newMs?: number;
}

export interface Comparison {
  old: Pick<Report, "version" | "date" | "runtime" | "adapter">;
  /** How many results have a time in the old report and appear in the new one. */
  compared: number;
  /** The worst first. */
  changes: Change[];
}

/** Checks that `json`, which came from `path`, is a report that this version can read. */
export function readReport(json: unknown, path: string): Report {
  const parsed = reportSchema.safeParse(json);
  if (parsed.success) return parsed.data;
  const format = typeof json === "object" && json !== null && "format" in json ? json.format : undefined;
  if (typeof format === "number" && format > REPORT_FORMAT) {
    throw new InputError(
      `${path} has report format ${format}, and this version reads format ${REPORT_FORMAT}. Update Shardlab.`,
    );
  }
  const [issue] = parsed.error.issues;
  const detail = format === undefined ? "" : ` (${issue.path.join(".")}: ${issue.message})`;
  throw new InputError(`${path} is not a benchmark report${detail}. Write one with \`bench --json\`.`);
}

export function compareReports(old: Report, now: Report): Comparison {
  const oldTimes = new Map(resultsOf(old).map(({ id, time }) => [id, time]));
  const changes: Change[] = [];
  let compared = 0;
  for (const { id, time } of resultsOf(now)) {
    const oldTime = oldTimes.get(id);
    if (!oldTime) continue;
    compared++;
    if (!time || differ(oldTime, time)) changes.push({ id, oldMs: oldTime.ms, newMs: time?.ms });
  }
  changes.sort((a, b) => speedup(a) - speedup(b));
  const { version, date, runtime, adapter } = old;
  return { old: { version, date, runtime, adapter }, compared, changes };
}

function resultsOf({ kernels, models, decoding = [], collectives, layouts }: Report): { id: string; time?: Timing }[] {
  return [...kernels, ...models, ...decoding, ...collectives, ...layouts];
}

/** By the ratio of the slower to the faster, so that swapping the reports finds the same changes. */
function differ(a: Timing, b: Timing): boolean {
  return Math.max(a.ms, b.ms) > Math.min(a.ms, b.ms) * (1 + Math.max(NOISE_FLOOR, a.spread + b.spread));
}

/** Below 1 for a result that became slower, and 0 for one that now fails. */
export function speedup({ oldMs, newMs }: Change): number {
  return newMs === undefined ? 0 : oldMs / newMs;
}
