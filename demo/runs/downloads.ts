/** The page's side of a download: it pauses the run, has a worker export the newest checkpoint, and lets the run go on. */
import type { Remote } from "comlink";
import { download } from "../components/download.ts";
import { Engine } from "../engine/engine.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { startTrainingWorker } from "../engine/workers.ts";
import { inLabWords, isBadInput, type Problem, problemOf } from "../shell/problem.ts";
import type { Dtype } from "./model-files.ts";
import { fileNameOf } from "./names.ts";
import type { Session } from "./session.ts";

/** What the user should hear about a download from the run in `folder`, while its base is at `basePath`. */
export interface Outcome {
  folder: string;
  basePath?: string;
  warnings: string[];
  refusal?: Problem;
}

/** With a `dtype` it is a GGUF file, and otherwise a zip of the model or the adapter. */
export async function downloadRun(session: Session, dtype?: Dtype): Promise<Outcome | undefined> {
  const [goesOn, folder] = [session.isPlayingOn, session.record.value?.folder];
  const isStillOnShow = (): boolean => folder === session.record.value?.folder;
  await session.pause();
  if (!folder || !isStillOnShow()) return;
  const [name, base] = [fileNameOf(session.name ?? "") || session.spec.recipe, session.baseOf()];
  const about = { folder, basePath: base?.path };
  const outcome = await inWorker(session, async (api): Promise<Outcome> => {
    try {
      const file = await (dtype ? api.ggufOfRun(folder, name, dtype, base) : api.zipRun(folder, name, base));
      download(file.name, file.content, file.content.type);
      return { ...about, warnings: file.warnings.map((warning) => inLabWords(warning, session.view)) };
    } catch (error) {
      // A model that GGUF cannot hold is no fault of the run, which goes on.
      if (!dtype || !isBadInput(error)) throw error;
      const { cause } = problemOf(error, session.view);
      return { ...about, warnings: [], refusal: { title: "No GGUF file was made", cause } };
    }
  });
  if (outcome && goesOn && isStillOnShow()) session.play();
  return outcome;
}

/** It loads no model. But it uses the worker of one that is loaded, since in a private window only that has the run. */
async function inWorker<T>(
  session: Session,
  request: (api: Remote<TrainingApi>) => Promise<T>,
): Promise<T | undefined> {
  if (session.setup.value) return session.ask(request);
  const engine = new Engine<TrainingApi>(startTrainingWorker());
  try {
    return await engine.call(request);
  } catch (error) {
    session.problem.value = problemOf(error, session.view);
  } finally {
    engine.end();
  }
}
