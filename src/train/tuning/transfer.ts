/** Transfer tuning: a shape that there was no time for takes the winner of a like shape that was timed. */
import type { AdapterSummary } from "../../gpu/adapter.ts";
import type { Pinned, Tuning } from "../../kernels/tuning.ts";
import type { Finding } from "./search.ts";
import { candidatesFor, chosenFor, haveLikeSizes, kindOf, nearestTo, type Task } from "./tasks.ts";

/** Defaults that lose most of their races by this much are wrong for the adapter, and not just for some shapes. */
const DECISIVE = 1.5;

/** Pins for the tasks whose default has not met that winner itself. `tuning` is the one that the search began with. */
export function transferWinners(
  tasks: readonly Task[],
  findings: readonly Finding[],
  tuning: Tuning,
  adapter: AdapterSummary,
): Pinned {
  const pinned: Record<string, string> = {};
  for (const task of tasks) {
    const own = findings.find((finding) => finding.task.key === task.key);
    if (own && own.speedup > 1) continue;
    const [incumbent, candidates] = [chosenFor(task, tuning), candidatesFor(task, adapter)];
    const related = findings.filter((finding) => finding !== own && finding.task.ladder === task.ladder);
    const routs = related.filter(({ speedup }) => speedup >= DECISIVE);
    const defaultsAreWrong = routs.length >= 2 && 2 * routs.length > related.length;
    const isLike = ({ task: timed }: Finding): boolean =>
      kindOf(timed) === kindOf(task) && haveLikeSizes(timed, task) && chosenFor(timed, tuning) === incumbent;
    const sources = (defaultsAreWrong ? routs : related.filter(isLike)).filter(({ winner }) =>
      candidates.includes(winner),
    );
    const winner = nearestTo(task, sources)?.winner;
    if (winner && winner !== incumbent && !own?.tried.includes(winner)) pinned[task.key] = winner;
  }
  return pinned;
}
