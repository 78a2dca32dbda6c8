import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes, count } from "../components/format.ts";
import { BASE_MODEL, isDecoder } from "../experiment/experiments.ts";
import { nameOf } from "../runs/curves.tsx";
import type { Session } from "../runs/session.ts";
import { type KeptRun, listRuns } from "../runs/shelf.ts";
import type { Base } from "./base-shelf.ts";
import type { Bases } from "./bases.ts";

/** The models that need no download: those loaded before, and Train's runs. */
export function KeptBases({ bases, session }: { bases: Bases; session: Session }): VNode {
  const runs = useSignal<readonly KeptRun[]>([]);
  const listTrained = async (): Promise<void> => {
    runs.value = (await listRuns("train")).filter(({ settings }) => isDecoder(settings));
  };
  useEffect(() => void listTrained(), []);
  const isIdle = !bases.job.isBusy.value;
  const forget = async (base: Base): Promise<void> => {
    if (!confirm(`Delete ${BASE_MODEL.shown?.(base.path)}? Runs that started from it cannot go on without it.`)) return;
    if (base === bases.current.value) await session.reset();
    await bases.forget(base);
  };
  const total = bases.kept.value.length + runs.value.length;
  return (
    <details class="more" onToggle={listTrained}>
      <summary>In this browser ({total})</summary>
      {total === 0 && <p class="note">Models that you load, and your runs from Train, will be here.</p>}
      <ul class="kept models">
        {bases.kept.value.map((base) => (
          <li key={base.folder}>
            <span>
              {BASE_MODEL.shown?.(base.path)} <span class="note">{bytes(base.bytes)}</span>
            </span>
            <Button kind="quiet" isEnabled={isIdle && base !== bases.current.value} onPress={() => bases.use(base)}>
              Use
            </Button>
            <Button kind="quiet" isEnabled={isIdle} onPress={() => forget(base)}>
              Delete
            </Button>
          </li>
        ))}
        {runs.value.map((run) => (
          <li key={run.folder}>
            <span>
              {run.settings.recipe}{" "}
              <span class="note">
                Train's run of {nameOf(run)}, at step {count(run.history.length)}
              </span>
            </span>
            <Button kind="quiet" isEnabled={isIdle} onPress={() => bases.takeRun(run)}>
              Use a copy
            </Button>
          </li>
        ))}
      </ul>
    </details>
  );
}
