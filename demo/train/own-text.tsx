import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Button } from "../components/button.tsx";
import { bytes } from "../components/format.ts";
import type { Session } from "../runs/session.ts";
import { messageOf } from "../shell/problem.ts";

const MAX_BYTES = 32 * 2 ** 20;

/** A file can be dropped anywhere on the page. */
export function OwnText({ session }: { session: Session }): VNode {
  const isHovering = useSignal(false);
  const text = session.text.value;
  const take = async (file: File | undefined): Promise<void> => {
    if (!file) return;
    try {
      if (file.size > MAX_BYTES)
        throw new Error(
          `It has ${bytes(file.size)}, and the lab takes up to ${bytes(MAX_BYTES)}. The command takes more.`,
        );
      session.useText({ name: file.name, bytes: new Uint8Array(await file.arrayBuffer()) });
    } catch (error) {
      session.problem.value = { title: `${file.name} cannot be read`, cause: messageOf(error) };
    }
  };
  useEffect(() => {
    const listening = new AbortController();
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      isHovering.value = event.type === "dragover";
      if (event.type === "drop") take(event.dataTransfer.files[0]);
    };
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, []);
  const choose = async ({ currentTarget: input }: { currentTarget: HTMLInputElement }): Promise<void> => {
    await take(input.files?.[0]);
    input.value = "";
  };
  return (
    <div class={isHovering.value ? "drop hovering" : "drop"}>
      <p>
        <b>{text?.name ?? "Moby-Dick"}</b> <span class="note">{text && bytes(text.bytes.length)}</span>
      </p>
      <label class="note">
        Drop in your own text, or <u>choose a file</u>. It stays on your machine.
        <input type="file" class="unseen" onChange={choose} />
      </label>
      {text && (
        <Button kind="quiet" onPress={() => session.useText(undefined)}>
          Back to Moby-Dick
        </Button>
      )}
    </div>
  );
}
