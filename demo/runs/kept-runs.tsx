/** Lists all that a view has in storage: the runs that were set aside, and then everything else. */
import { useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes, count, fixed } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel } from "../components/panel.tsx";
import { initialSettings, settingsOf } from "../experiment/address.ts";
import { comparedWith, toggleCompared } from "./comparison.ts";
import type { Entry } from "./inventory.ts";
import { dateOf, describe, nameOf } from "./names.ts";
import type { Session } from "./session.ts";
import type { KeptRun, RunRecord } from "./shelf.ts";
import "../styles/runs.css";

const NAME_LENGTH = 60;

const TITLES: Record<Exclude<Entry["kind"], "run">, string> = {
  text: "Chosen data",
  start: "A start that saved no step",
  damaged: "Damaged or incomplete files",
  later: "Files from a later release of the lab",
};

export function KeptRuns({ session }: { session: Session }): VNode {
  const [stored, record] = [session.inventory.entries.value, session.record.value];
  // A run that has just begun is making its folder, which no reading of storage has yet seen.
  const isNew = record && !stored.some(({ folder }) => folder === record.folder);
  const entries: readonly Entry[] = isNew
    ? [{ ...record, kind: "start", history: [], unsavedSteps: 0, bytes: 0 }, ...stored]
    : stored;
  const earlier = entries.filter(({ kind, folder }) => kind === "run" && folder !== record?.folder);
  const rest = entries.filter((entry) => !earlier.includes(entry));
  const listOf = (some: readonly Entry[]): VNode => (
    <ul class="kept stored">
      {some.map((entry) => (
        <Row key={entry.folder} session={session} entry={entry} />
      ))}
    </ul>
  );
  return (
    <>
      <Panel
        title="Earlier runs"
        note="Reset, a link or a change of settings sets a run aside. This browser keeps it until you delete it. Each shows the settings in which the runs differ. Tick one to compare its curves."
      >
        {listOf(earlier)}
      </Panel>
      {rest.length > 0 && <Panel title="Also in this browser">{listOf(rest)}</Panel>}
    </>
  );
}

function Row({ session, entry }: { session: Session; entry: Entry }): VNode {
  const { folder } = entry;
  const isNaming = useSignal(false);
  const isOnShow = folder === session.record.value?.folder;
  // The run on show may have gone on since storage was last read.
  const history = isOnShow ? session.history.value : entry.kind === "run" ? entry.history : [];
  const record = isOnShow ? session.record.value : "settings" in entry ? entry : undefined;
  const name = "name" in entry ? entry.name : undefined;
  const title = isOnShow ? (name ?? "This run") : entry.kind === "run" ? nameOf(entry) : TITLES[entry.kind];
  const isInUse = isOnShow || (entry.kind !== "run" && folder === session.textFolder.value);
  const size = bytes(entry.bytes).replace(" ", "\u00a0"); // A line must not break before the unit.
  const facts = [
    title !== dateOf(entry) && dateOf(entry),
    history.length > 0 && `loss ${fixed(history.at(-1)?.loss, 3)} at step ${count(history.length)}`,
    isOnShow && session.isRunning.value ? `at least ${size}` : size,
    isInUse && "in use",
  ];
  const about = record && (entry.kind === "text" && !isOnShow ? record.textName : differencesOf(session, record));
  const heading = (
    <span>
      <b>{title}</b> {about}
      <small>{facts.filter(Boolean).join(" · ")}</small>
    </span>
  );
  const rename = (typed?: string): void => {
    if (isNaming.peek() && typed !== undefined) session.inventory.rename(folder, typed);
    isNaming.value = false;
  };
  const question = `Delete "${title}"${history.length > 0 ? ", with its model" : ""}?`;
  const problem = session.inventory.problem.value;
  return (
    <li data-folder={folder}>
      {entry.kind === "run" && !isOnShow ? (
        <Tick session={session} run={entry}>
          {heading}
        </Tick>
      ) : (
        heading
      )}
      <div class="actions">
        {entry.kind === "run" && !isOnShow && (
          <Button kind="quiet" onPress={() => session.reopen(entry)}>
            Open
          </Button>
        )}
        {!isOnShow && record?.textName && folder !== session.textFolder.value && (
          <Button kind="quiet" onPress={() => session.reuseText(folder)}>
            Use the data
          </Button>
        )}
        {history.length > 0 && (
          <Button kind="quiet" onPress={() => (isNaming.value = true)}>
            Rename
          </Button>
        )}
        <Button kind="quiet" onPress={() => confirm(question) && session.forget(entry)}>
          Delete
        </Button>
      </div>
      {isNaming.value && <NameField name={name ?? ""} onDone={rename} />}
      <Notice problem={problem?.folder === folder ? problem : undefined} />
    </li>
  );
}

function Tick({ session, run, children }: { session: Session; run: KeptRun; children: ComponentChildren }): VNode {
  const look = comparedWith(session).find((compared) => compared.run.folder === run.folder);
  return (
    <label>
      <input
        type="checkbox"
        checked={look !== undefined}
        style={look && { accentColor: `var(--${look.colour})` }}
        onChange={() => toggleCompared(session, run.folder)}
      />
      {children}
    </label>
  );
}

/** Enter, or leaving the field, keeps what was typed. Escape does not. */
function NameField({ name, onDone }: { name: string; onDone(typed?: string): void }): VNode {
  const field = useRef<HTMLInputElement>(null);
  const typed = useSignal(name);
  useEffect(() => field.current?.select(), []);
  const onKey = ({ key, isComposing }: KeyboardEvent): void => {
    if (isComposing || (key !== "Enter" && key !== "Escape")) return;
    onDone(key === "Enter" ? typed.value : undefined);
  };
  return (
    <input
      ref={field}
      type="text"
      aria-label="The run's name"
      placeholder="A name for this run"
      maxLength={NAME_LENGTH}
      value={typed.value}
      onInput={({ currentTarget }) => (typed.value = currentTarget.value)}
      onKeyDown={onKey}
      onBlur={() => onDone(typed.value)}
    />
  );
}

/** The settings in the form count as a run, since they are the one on show or the next. */
function differencesOf({ view, kept }: Session, record: RunRecord): string {
  const others = kept.value.map(({ settings }) => ({ ...initialSettings(view), ...settings }));
  return describe(view, record, [settingsOf(view), ...others]);
}
