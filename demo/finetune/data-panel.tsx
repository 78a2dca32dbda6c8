import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { download } from "../components/download.ts";
import { count } from "../components/format.ts";
import { Panel } from "../components/panel.tsx";
import { settingsOf } from "../experiment/address.ts";
import type { Session } from "../runs/session.ts";
import type { Choice } from "../train/own-files.ts";
import { DropZone, takeText } from "../train/own-text.tsx";
import { listChoice } from "./base-panel.tsx";
import { type Bases, modelFolderIn } from "./bases.ts";
import { EXAMPLE, EXAMPLE_JSONL, EXAMPLE_ROWS, isExample } from "./example.ts";

export function DataPanel({ bases, session }: { bases: Bases; session: Session }): VNode {
  // The whole page takes drops, and tells a model from data by its files.
  const take = async (choice: Choice): Promise<void> => {
    const chosen = await listChoice(choice);
    const isModel = modelFolderIn(chosen) !== undefined || chosen.some(({ path }) => path.endsWith(".safetensors"));
    await (isModel ? bases.takeFolder(chosen) : takeText(session, chosen));
  };
  const text = session.text.value;
  const [length, context] = [Number(settingsOf("finetune")["data.seqLength"]), bases.current.value?.context];
  return (
    <Panel title="Examples">
      <DropZone session={session} otherwise="None yet" take={take} />
      {context !== undefined && length > context && (
        <p class="note remark warning">
          Sequence length is {count(length)}, but this model was made for at most {count(context)} tokens. It may do
          badly beyond those, so choose a shorter length.
        </p>
      )}
      <p class="note">
        Or try ours: {EXAMPLE_ROWS.length} questions, answered by a sailor. Rows of <code>messages</code> work too. The
        last tenth of any data is held out.
      </p>
      {!text && <pre class="rows">{EXAMPLE_ROWS[2]}</pre>}
      <div class="row">
        <Button isEnabled={!isExample(text)} onPress={() => session.useText(EXAMPLE)}>
          Use the sailor's answers
        </Button>
        <Button kind="quiet" onPress={() => download(EXAMPLE.name, EXAMPLE_JSONL, "application/jsonl")}>
          Save them
        </Button>
      </div>
    </Panel>
  );
}
