import { type Signal, useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { bytes, count } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { Panel } from "../components/panel.tsx";
import { unmetBy } from "../experiment/control.ts";
import { BASE_MODEL } from "../experiment/experiments.ts";
import type { Session } from "../runs/session.ts";
import { inLabWords } from "../shell/problem.ts";
import { type Choice, type Chosen, MAX_FILES } from "../train/own-files.ts";
import { Chooser } from "../train/own-text.tsx";
import type { Bases } from "./bases.ts";
import { KeptBases } from "./kept-bases.tsx";

export function BasePanel({ bases, session }: { bases: Bases; session: Session }): VNode {
  const takeFolder = async (choice: Choice): Promise<void> => bases.takeFolder(await listChoice(choice));
  return (
    <Panel title="Base model">
      <HubName bases={bases} />
      <BaseStatus bases={bases} />
      <Notice problem={bases.problem} />
      <p class="note">
        Or drop in a Hugging Face model's folder, or <Chooser label="choose one" isFolder take={takeFolder} />.
      </p>
      <KeptBases bases={bases} session={session} />
      <details class="more">
        <summary>Hub access</summary>
        <div class="stack">
          <HubField label="Token, for a private or gated model" name="token" type="password" text={bases.token} />
          <HubField label="Endpoint, for a mirror" name="endpoint" type="text" text={bases.endpoint} />
          <p class="note">No link carries either. The token goes only to the endpoint, and a reload forgets it.</p>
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
  const { job, path, quote } = bases;
  const typed = useSignal(BASE_MODEL.initial);
  useEffect(() => {
    if (path.value.startsWith("hf://")) typed.value = path.value;
  }, [path.value]);
  // People paste a model's address, or just its name.
  const address = typed.value.trim().replace(/^(hf:\/\/|https:\/\/huggingface\.co\/)|\/+$/gi, "");
  const name = `hf://${address.replace(/\/tree\/([^/]+)$/, "@$1").replace(/@main$/, "")}`;
  const quoted = quote.value?.path === name ? quote.value : undefined;
  const submit = (event: Event): void => {
    event.preventDefault();
    const wanted = unmetBy(BASE_MODEL, name);
    if (job.isBusy.value) job.giveWay();
    else if (wanted) job.problem.value = { title: "", cause: `Give ${wanted}.` };
    else if (quoted) bases.download(name);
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
          value={typed.value}
          onInput={(event) => {
            typed.value = event.currentTarget.value;
          }}
        />
      </label>
      <button type="submit" class={quoted && !job.isBusy.value ? "primary" : undefined}>
        {label}
      </button>
    </form>
  );
}

function BaseStatus({ bases }: { bases: Bases }): VNode {
  const [base, progress, isBusy] = [bases.current.value, bases.progress.value, bases.job.isBusy.value];
  const name = BASE_MODEL.shown?.(bases.path.value);
  let status = `${name} is not in this browser. Load it, or another.`;
  if (isBusy) status = bases.job.status.value;
  else if (bases.quote.value) status = "Found. It is downloaded once, and this browser keeps it.";
  else if (base) status = `${name} is loaded.`;
  else if (bases.path.value.startsWith("hf://")) status = "Look it up to see its size. Nothing is downloaded yet.";
  return (
    <div class="base-status">
      <p aria-live="polite">{status}</p>
      {isBusy && progress?.total === 0 && <p class="note">{inLabWords(progress.task)}</p>}
      {isBusy && progress && progress.total > 0 && (
        <>
          <progress aria-label={progress.task} value={progress.done} max={progress.total} />
          <p class="note">
            {progress.task}: {bytes(progress.done)} of {bytes(progress.total)}
          </p>
        </>
      )}
      {!isBusy && !bases.quote.value && base && (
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
