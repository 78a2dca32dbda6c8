/**
 * Chooses the threads that ranks run in. Workers are the rule, since they run in parallel and block no page. But a
 * worker cannot be sent a function, so a model that is defined only in the caller's script has its ranks run in the
 * calling thread, where they take turns at their waits. They run the same programs, so the results have the same bits.
 */
import type { Remote } from "comlink";
import { isUserDefined } from "../../families.ts";
import { countWorkers } from "../../parallel/layout.ts";
import type { Recipe } from "../recipe/fields.ts";
import { wrapLocally } from "./local-calls.ts";
import { RankOpener } from "./rank-opener.ts";
import { startServices, workersHavePlugins } from "./start-services.ts";

export interface RankThreads {
  /** What opens ranks in this rank's thread. */
  openerFor(rank: number): Promise<Remote<RankOpener>>;
  /** Resolves when the ranks' devices are closed. */
  end(): Promise<void>;
}

/** Without a `rank`, the crash is that of the worker that all the ranks share. */
type CrashListener = (rank: number | undefined, error: Error) => void;

export function startRankThreads(recipe: Recipe, onCrash: CrashListener): RankThreads {
  return isUserDefined(recipe.model) && !workersHavePlugins() ? inThisThread() : inWorkers(recipe, onCrash);
}

function inThisThread(): RankThreads {
  const opener = new RankOpener();
  return { openerFor: async () => wrapLocally(opener), end: () => opener.close() };
}

function inWorkers({ parallel, model }: Recipe, onCrash: CrashListener): RankThreads {
  const isShared = parallel.transport === "shared";
  const { services, end } = startServices(isShared ? 1 : countWorkers(parallel), (rank, error) =>
    onCrash(isShared ? undefined : rank, error),
  );
  const openers = services.map(async (service) => await (await service).openerFor(model.type));
  return { openerFor: (rank) => openers[isShared ? 0 : rank], end };
}
