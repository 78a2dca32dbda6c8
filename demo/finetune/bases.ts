/** The page's side of the base models: the one that the settings name, those that are kept, and loading another. */
import { computed, effect, signal, untracked } from "@preact/signals";
import { proxy, type Remote } from "comlink";
import { MemoryStore } from "../../src/index.ts";
import { Job } from "../engine/job.ts";
import type { TrainingApi } from "../engine/training-worker.ts";
import { startTrainingWorker } from "../engine/workers.ts";
import { change, settingsOf } from "../experiment/address.ts";
import { BASE_MODEL, CONTROLS } from "../experiment/experiments.ts";
import { type KeptRun, labStore } from "../runs/shelf.ts";
import type { Problem } from "../shell/problem.ts";
import type { Chosen } from "../train/own-files.ts";
import { type BaseAccess, isModelFile, type Progress } from "./base-files.ts";
import { type Base, deleteBase, listBases, sweepBases } from "./base-shelf.ts";

export class Bases {
  /** Neither is a setting, so no link has them. The token is only ever in memory. */
  readonly endpoint = signal("");
  readonly token = signal("");

  readonly kept = signal<readonly Base[]>([]);
  readonly path = computed(() => settingsOf("finetune")[BASE_MODEL.key]);
  /** Undefined until it has been loaded. */
  readonly current = computed(() => this.kept.value.find(({ path }) => path === this.path.value));
  /** What downloading the model that has been looked up would take. */
  readonly quote = signal<{ path: string; bytes: number } | undefined>(undefined);
  readonly progress = signal<Progress | undefined>(undefined);
  readonly job = new Job<TrainingApi>(startTrainingWorker);

  private readonly onProgress = proxy((progress: Progress): void => {
    this.progress.value = progress;
  });

  constructor() {
    effect(() => {
      void [this.endpoint.value, this.path.value];
      untracked(() => {
        this.quote.value = undefined;
      });
    });
    this.refresh();
  }

  /** The token goes only to the hub that it was typed in for, and a kept model may be from another. */
  get access(): BaseAccess | undefined {
    const base = this.current.value;
    if (!base) return undefined;
    const { endpoint, token } = this.hub;
    return { folder: base.folder, hub: base.endpoint === endpoint ? { endpoint, token } : { endpoint: base.endpoint } };
  }

  get problem(): Problem | undefined {
    const problem = this.job.problem.value;
    if (!problem?.cause) return problem && { ...problem, title: "This browser has no room for the model" };
    return { title: "The model could not be loaded", cause: problem.cause };
  }

  /** A model that is kept is ready at once. For any other, this finds out the size. */
  async lookUp(path: string): Promise<void> {
    const kept = this.kept.value.find((base) => base.path === path);
    if (kept) return this.use(kept);
    await this.job.run("Asking the hub…", async (engine) => {
      this.quote.value = { path, bytes: await engine.call((api) => api.lookUpBase(path, this.hub)) };
    });
  }

  download(path: string): Promise<void> {
    return this.add("Downloading…", (api) => api.downloadBase(path, this.hub, this.onProgress));
  }

  takeFolder(chosen: readonly Chosen[]): Promise<void> {
    const folder = modelFolderIn(chosen);
    if (folder === undefined) {
      this.job.problem.value = {
        title: "",
        cause: "That folder has no config.json. Give a Hugging Face model's folder.",
      };
      return Promise.resolve();
    }
    const files = chosen.filter(({ path, file }) => path === folder + file.name && isModelFile(file.name));
    const name = folder.split("/").at(-2) ?? "model";
    return this.add("Copying…", (api) =>
      api.copyFolder(
        name,
        files.map(({ file }) => file),
        this.onProgress,
      ),
    );
  }

  takeRun({ folder, settings, history }: KeptRun): Promise<void> {
    return this.add("Copying…", (api) => api.copyRun(`${settings.recipe}-step-${history.length}`, folder));
  }

  /** It shortens the sequence to one that the model takes. */
  use({ path, context }: Base): void {
    const lengths = CONTROLS.finetune.find(({ key }) => key === "data.seqLength")?.allows as readonly string[];
    const most = Math.min(context, Number(settingsOf("finetune")["data.seqLength"]));
    [this.job.problem.value, this.quote.value] = [undefined, undefined];
    change("finetune", {
      [BASE_MODEL.key]: path,
      "data.seqLength": lengths.findLast((length) => Number(length) <= most) ?? lengths[0],
    });
  }

  async forget(base: Base): Promise<void> {
    await deleteBase(base);
    await this.refresh();
  }

  private get hub(): BaseAccess["hub"] {
    return { endpoint: this.endpoint.value.trim().replace(/\/+$/, ""), token: this.token.value.trim() };
  }

  private async add(status: string, load: (api: Remote<TrainingApi>) => Promise<Base>): Promise<void> {
    if (this.job.isBusy.value) return;
    this.progress.value = undefined;
    await this.job.run(status, async (engine) => {
      if ((await labStore) instanceof MemoryStore) {
        throw new Error("This window keeps no files, so it has nowhere to put a model. Use one that is not private.");
      }
      const base = await engine.call(load);
      await this.refresh();
      this.use(base);
    });
    this.progress.value = undefined;
    await sweepBases();
  }

  private async refresh(): Promise<void> {
    this.kept.value = await listBases();
    await sweepBases();
  }
}

/** The outermost folder that has a config.json, with its last slash. */
export function modelFolderIn(chosen: readonly Chosen[]): string | undefined {
  const configs = chosen.filter(({ file }) => file.name === "config.json");
  return configs.map(({ path, file }) => path.slice(0, -file.name.length)).sort((a, b) => a.length - b.length)[0];
}
