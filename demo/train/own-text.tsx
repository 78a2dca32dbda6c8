import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes } from "../components/format.ts";
import type { Session } from "../runs/session.ts";
import { messageOf } from "../shell/problem.ts";
import { chosenFiles, droppedFiles, readChoice } from "./own-files.ts";

/** Files and folders can be dropped anywhere on the page. */
export function OwnText({ session }: { session: Session }): VNode {
  const isHovering = useSignal(false);
  const text = session.text.value;
  const take = async (choice: Parameters<typeof readChoice>[0]): Promise<void> => {
    try {
      session.useText(await readChoice(choice));
    } catch (error) {
      session.problem.value = { title: "That cannot be read", cause: messageOf(error) };
    }
  };
  useEffect(() => {
    const listening = new AbortController();
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      isHovering.value = event.type === "dragover";
      if (event.type === "drop") take(droppedFiles(event.dataTransfer));
    };
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, []);
  const choose = async ({ currentTarget: input }: { currentTarget: HTMLInputElement }): Promise<void> => {
    if (input.files?.length) await take(chosenFiles(input.files));
    input.value = "";
  };
  const size = [...(text?.files.values() ?? [])].reduce((total, { length }) => total + length, 0);
  return (
    <div class={isHovering.value ? "drop hovering" : "drop"}>
      <p>
        <b>{text?.name ?? "Moby-Dick"}</b> <span class="note">{text && bytes(size)}</span>
      </p>
      <p class="note">
        Drop in your own text, JSONL, CSV or Parquet, or{" "}
        <label>
          <u>choose files</u>
          <input type="file" class="unseen" multiple onChange={choose} />
        </label>{" "}
        or{" "}
        <label>
          <u>a folder</u>
          <input type="file" class="unseen" ref={asksForFolder} onChange={choose} />
        </label>
        . It stays on your machine.
      </p>
      {text && (
        <Button kind="quiet" onPress={() => session.useText(undefined)}>
          Back to Moby-Dick
        </Button>
      )}
    </div>
  );
}

function asksForFolder(input: HTMLInputElement | null): void {
  if (input) input.webkitdirectory = true;
}
