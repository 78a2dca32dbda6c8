import { type Signal, useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes, count } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel } from "../components/panel.tsx";
import { BASE_MODEL } from "../experiment/experiments.ts";
import { inLabWords } from "../shell/problem.ts";
import { type Choice, type Chosen, MAX_FILES } from "../train/own-files.ts";
import { Chooser } from "../train/own-text.tsx";
import { findBase, hubNameOf, outsideName, shownName } from "./base-names.ts";
import type { Bases } from "./bases.ts";
import { KeptBases } from "./kept-bases.tsx";

export function BasePanel({ bases }: { bases: Bases }): VNode {
  const takeFolder = async (choice: Choice): Promise<void> => bases.takeFolder(await listChoice(choice));
  return (
    <Panel title="Base model">
      <HubName bases={bases} />
      <Notice problem={bases.problemAt("hub")} />
      <BaseStatus bases={bases} />
      <p class="note">
        Or drop in a Hugging Face model's folder, or <Chooser label="choose one" isFolder take={takeFolder} />.
      </p>
      <Notice problem={bases.problemAt("folder")} />
      <KeptBases bases={bases} />
      <details class="more">
        <summary>Hub access</summary>
        <div class="stack">
          <HubField label="Token, for a private or gated model" name="token" type="password" text={bases.token} />
          <HubField label="Endpoint, for a mirror" name="endpoint" type="text" text={bases.endpoint} />
          <p class="note">
            No link carries either. The token goes only to the endpoint, and a reload forgets it. A model that is loaded
            needs neither.
          </p>
        </div>
      </details>
    </Panel>
  );
}

/** One more than may be taken, so that whoever takes them can refuse. */
export async function listChoice(choice: Choice): Promise<Chosen[]> {
  const chosen: Chosen[] = [];
  for await (const entry of choice) if (!entry.path.includes("/.") && chosen.push(entry) > MAX_FILES) break;
  return chosen;
}

/** One button looks a name up, downloads it and stops, so that the keyboard's focus stays on it. */
function HubName({ bases }: { bases: Bases }): VNode {
  const { job, quote, setting, current } = bases;
  const typed = useSignal(BASE_MODEL.initial);
  const inUse = current.value?.asked ?? setting.value;
  useEffect(() => {
    if (inUse.startsWith("hf://")) typed.value = inUse;
  }, [inUse]);
  const name = hubNameOf(typed.value, bases.hub.endpoint);
  const quoted = quote.value?.asked === name ? quote.value : undefined;
  const submit = (event: Event): void => {
    event.preventDefault();
    if (job.isBusy.value) job.giveWay();
    else if (quoted) bases.download(quoted);
    else bases.lookUp(name);
  };
  const label = job.isBusy.value ? "Stop" : quoted ? `Download ${bytes(quoted.bytes)}` : "Look up";
  return (
    <form class="row ask" onSubmit={submit}>
      <label class="field wide whole">
        <span>On the Hugging Face hub</span>
        <input
          type="text"
          name="model.from"
          spellcheck={false}
          readOnly={job.isBusy.value}
          value={typed.value}
          onInput={(event) => {
            typed.value = event.currentTarget.value;
            bases.dismiss();
          }}
        />
      </label>
      <button type="submit" class={quoted && !job.isBusy.value ? "primary" : undefined}>
        {label}
      </button>
    </form>
  );
}

function statusOf({ job, quote, waiting, current, stored, kept, setting }: Bases): string {
  if (job.isBusy.value) return job.status.value;
  if (quote.value) return `Found ${shownName(quote.value.path)}. It is downloaded once, and this browser keeps it.`;
  if (waiting.value) return `${shownName(waiting.value.key)} is in this browser. Using it sets the run on show aside.`;
  if (current.value) return `${shownName(current.value.key)} is loaded.`;
  if (!stored.value) return "Looking for this browser's models…";
  const name = shownName(setting.value);
  if (
    findBase(
      stored.value.flatMap(({ base }) => base ?? []),
      setting.value,
    )
  ) {
    return `${name} has lost some of its files. Load it again.`;
  }
  if (setting.value.startsWith("hf://")) return "Look it up to see its size. Nothing is downloaded yet.";
  if (kept.value.some(({ key }) => outsideName(key) === name)) {
    return `These settings are for another ${name} than the one listed below. Load that one, or press Use.`;
  }
  return `${name} is not in this browser. Load it, or another.`;
}

function BaseStatus({ bases }: { bases: Bases }): VNode {
  const [base, progress, isBusy] = [bases.current.value, bases.progress.value, bases.job.isBusy.value];
  const waiting = bases.waiting.value;
  return (
    <div class="base-status">
      <p aria-live="polite">{statusOf(bases)}</p>
      {!isBusy && waiting && <Button onPress={() => bases.use(waiting)}>Use it</Button>}
      {isBusy && progress?.total === 0 && <p class="note">{inLabWords(progress.task)}</p>}
      {isBusy && progress && progress.total > 0 && (
        <>
          <progress aria-label={progress.task} value={progress.done} max={progress.total} />
          <p class="note">
            {progress.task}: {bytes(progress.done)} of {bytes(progress.total)}
          </p>
        </>
      )}
      {!isBusy && !bases.quote.value && !waiting && base && (
        <>
          <p class="note">
            {bytes(base.bytes)}, up to {count(base.context)} tokens, with {base.isChat ? "a" : "no"} chat template.
          </p>
          {base.warnings.map((warning) => (
            <p key={warning} class="note remark">
              {inLabWords(warning)}
            </p>
          ))}
        </>
      )}
    </div>
  );
}

interface HubFieldProps {
  label: string;
  name: string;
  type: "text" | "password";
  text: Signal<string>;
}

function HubField({ label, text, name, type }: HubFieldProps): VNode {
  const onInput = ({ currentTarget }: { currentTarget: HTMLInputElement }): void => {
    text.value = currentTarget.value;
  };
  const field = { name, value: text.value, autocomplete: "off", spellcheck: false, onInput };
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: either input is the control.
    <label class="field">
      <span>{label}</span>
      {type === "password" ? <input type="password" {...field} /> : <input type="text" {...field} />}
    </label>
  );
}
