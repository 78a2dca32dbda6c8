import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes, count } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { isDecoder } from "../experiment/experiments.ts";
import { nameOf } from "../runs/names.ts";
import { type KeptRun, listRuns } from "../runs/shelf.ts";
import { shownName } from "./base-names.ts";
import type { Stored } from "./base-shelf.ts";
import type { Bases } from "./bases.ts";

const FAULTS: Record<Stored["state"], string> = {
  whole: "",
  loading: "being loaded",
  interrupted: "its loading was interrupted",
  damaged: "damaged, or stored by a later version of the lab",
};

/** The models that need no download: those loaded before, and Train's runs. */
export function KeptBases({ bases }: { bases: Bases }): VNode {
  const runs = useSignal<readonly KeptRun[]>([]);
  const listTrained = async (): Promise<void> => {
    runs.value = (await listRuns("train")).filter(({ settings }) => isDecoder(settings));
  };
  useEffect(() => void listTrained(), []);
  const isIdle = !bases.job.isBusy.value;
  const stored = bases.stored.value ?? [];
  const total = stored.length + runs.value.length;
  return (
    <details class="more" onToggle={() => Promise.all([listTrained(), bases.refresh()])}>
      <summary>In this browser ({total})</summary>
      {total === 0 && <p class="note">Models that you load, and your runs from Train, will be here.</p>}
      <Notice problem={bases.problemAt("list")} />
      <ul class="kept models">
        {stored.map((entry) => (
          <StoredModel key={entry.folder} bases={bases} entry={entry} />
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

function StoredModel({ bases, entry }: { bases: Bases; entry: Stored }): VNode {
  const { folder, state, base } = entry;
  const name = base ? shownName(base.key) : "Files of a model";
  const forget = (): void => {
    const question = base
      ? `Delete ${name}? Its runs keep their adapters, but cannot go on or answer until you load it again.`
      : "Delete these files?";
    if (confirm(question)) bases.forget(entry);
  };
  // A folder is named after the time of its loading, which tells two models of one name apart.
  const loaded = new Date(Number.parseInt(folder.split("/")[1], 10));
  const when =
    loaded.getTime() > 0 && loaded.toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
  return (
    <li data-folder={folder}>
      <span>
        {name} <span class="note">{[bytes(entry.bytes), when, FAULTS[state]].filter(Boolean).join(" · ")}</span>
      </span>
      {base && state === "whole" && (
        <Button kind="quiet" isEnabled={folder !== bases.current.value?.folder} onPress={() => bases.use(base)}>
          Use
        </Button>
      )}
      <Button kind="quiet" onPress={forget}>
        Delete
      </Button>
    </li>
  );
}
