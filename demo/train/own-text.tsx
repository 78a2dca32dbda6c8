import { useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes, count, sum } from "../components/format.ts";
import { Notice } from "../components/notice.tsx";
import { DataReport } from "../data/report.tsx";
import type { Session } from "../runs/session.ts";
import { messageOf, type Problem } from "../shell/problem.ts";
import { type Choice, chosenFiles, commandAdvice, droppedFiles, readChoice } from "./own-files.ts";

export function OwnText({ session, sees }: { session: Session; sees?: boolean }): VNode {
  const builtIn = sees ? "the built-in shapes" : "Moby-Dick";
  return (
    <DropZone
      session={session}
      otherwise={sees ? "Built-in shapes" : builtIn}
      kinds={sees ? "chat JSONL with its images" : undefined}
      take={(choice) => takeText(session, choice)}
    >
      {session.text.value && (
        <Button kind="quiet" onPress={() => session.useText(undefined)}>
          Back to {builtIn}
        </Button>
      )}
    </DropZone>
  );
}

export async function takeText(session: Session, choice: Choice): Promise<void> {
  session.useText(await readChoice(choice));
}

interface DropZoneProps {
  session: Session;
  /** Stands for the text's name until there is one. */
  otherwise: string;
  /** The kinds of file that it takes. */
  kinds?: string;
  take(choice: Choice): Promise<void>;
  children?: ComponentChildren;
}

/** Files and folders can be dropped anywhere on the page. */
export function DropZone({
  session,
  otherwise,
  kinds = "text, JSONL, CSV, Parquet or Arrow",
  take,
  children,
}: DropZoneProps): VNode {
  const isHovering = useSignal(false);
  const text = session.text.value;
  /** Why the last choice was not taken. It goes with the next choice, however that is made. */
  const problem = useSignal<Problem | undefined>(undefined);
  useEffect(() => {
    problem.value = undefined;
  }, [text]);
  const tryToTake = (choice: Choice): Promise<void> => {
    problem.value = undefined;
    return take(choice).catch((error) => {
      problem.value = { title: "That was not taken", cause: messageOf(error) };
    });
  };
  useEffect(() => {
    const listening = new AbortController();
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      isHovering.value = event.type === "dragover";
      if (event.type === "drop") tryToTake(droppedFiles(event.dataTransfer));
    };
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, []);
  const size = bytes(sum([...(text?.files.values() ?? [])].map(({ length }) => length)));
  const amount = text && (text.files.size > 1 ? `${count(text.files.size)} files, ${size}` : size);
  return (
    <div class="own-data">
      <div class={isHovering.value ? "drop hovering" : "drop"}>
        <p>
          <b>{text?.name ?? otherwise}</b> <span class="note">{amount}</span>
        </p>
        <p class="note">
          Drop in your own {kinds}, or <Chooser label="choose files" take={tryToTake} /> or{" "}
          <Chooser label="a folder" isFolder take={tryToTake} />. It stays on your machine.
        </p>
        {children}
      </div>
      <Notice problem={problem.value} />
      {text && <DataReport session={session} text={text} />}
      {text && <p class="note">{commandAdvice(text)}</p>}
    </div>
  );
}

export function Chooser({
  label,
  isFolder,
  take,
}: {
  label: string;
  isFolder?: boolean;
  take(choice: Choice): Promise<void>;
}): VNode {
  const choose = async ({ currentTarget: input }: { currentTarget: HTMLInputElement }): Promise<void> => {
    if (input.files?.length) await take(chosenFiles(input.files));
    input.value = "";
  };
  return (
    <label class="chooser">
      <u>{label}</u>
      <input type="file" class="unseen" multiple ref={isFolder ? asksForFolder : undefined} onChange={choose} />
    </label>
  );
}

function asksForFolder(input: HTMLInputElement | null): void {
  if (input) input.webkitdirectory = true;
}
