import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { download } from "../components/download.ts";
import { Panel } from "../components/panel.tsx";
import type { Session } from "../runs/session.ts";
import type { Choice } from "../train/own-files.ts";
import { DropZone, takeText } from "../train/own-text.tsx";
import { listChoice } from "./base-panel.tsx";
import { type Bases, modelFolderIn } from "./bases.ts";
import { EXAMPLE, EXAMPLE_JSONL, EXAMPLE_ROWS } from "./example.ts";

export function DataPanel({ bases, session }: { bases: Bases; session: Session }): VNode {
  // The whole page takes drops, and tells a model from data by its files.
  const take = async (choice: Choice): Promise<void> => {
    const chosen = await listChoice(choice);
    const isModel = modelFolderIn(chosen) !== undefined || chosen.some(({ path }) => path.endsWith(".safetensors"));
    await (isModel ? bases.takeFolder(chosen) : takeText(session, chosen));
  };
  const notes = session.setup.value?.notes ?? [];
  return (
    <Panel title="Examples">
      <DropZone session={session} otherwise="None yet" take={take} />
      <p class="note">
        Or try ours: {EXAMPLE_ROWS.length} questions, answered by a sailor. Rows of <code>messages</code> work too. The
        last tenth of any data is held out.
      </p>
      <pre class="rows">{EXAMPLE_ROWS[2]}</pre>
      <div class="row">
        <Button isEnabled={session.text.value !== EXAMPLE} onPress={() => session.useText(EXAMPLE)}>
          Use the sailor's answers
        </Button>
        <Button kind="quiet" onPress={() => download(EXAMPLE.name, EXAMPLE_JSONL, "application/jsonl")}>
          Save them
        </Button>
      </div>
      <div>
        {notes.map((note) => (
          <p key={note} class="note remark">
            {note}
          </p>
        ))}
      </div>
    </Panel>
  );
}
