/** The worker's side of a run: a trainer, and what the page may ask of it. */
import {
  type Clip,
  InputError,
  type Inspection,
  recipes,
  type SampleOptions,
  type StepMetrics,
  TrainedModel,
  Trainer,
  type TuningCache,
} from "../../src/index.ts";
import { Pacer } from "../engine/pacer.ts";
import type { RunSpec } from "../experiment/experiments.ts";
import {
  labStore,
  type OwnText,
  type RunRecord,
  readHistory,
  textPathOf,
  withRunLock,
  writeOwnText,
  writeRecord,
} from "./shelf.ts";

export interface Opening {
  record: RunRecord;
  spec: RunSpec;
  text?: OwnText;
}

export interface Setup {
  adapter: Trainer["adapter"];
  parameters: number;
  warnings: readonly string[];
  /** Those that a DiT knows. */
  words: string;
}

export type DenoisingStep = Parameters<NonNullable<SampleOptions["onStep"]>>[0];

export interface Drawing {
  step: number;
  clips: Clip[];
  denoising: DenoisingStep[];
  warnings: string[];
}

/** A reload loses about this much training, or more where saving is slow. */
const SAVE_EVERY_MS = 3000;

export class LiveRun {
  private trainer!: Trainer;
  private folder = "";
  private pauser = new AbortController();
  private readonly saves = new Pacer(SAVE_EVERY_MS);

  async open({ record, spec, text }: Opening, tuningCache: TuningCache): Promise<Setup & { history: StepMetrics[] }> {
    await holdLock(record);
    const store = await labStore;
    await writeRecord(record);
    if (text) await writeOwnText(record, text);
    this.folder = record.folder;
    const overrides = {
      ...spec.overrides,
      "trainer.keep": 1,
      "trainer.previewEvery": 0,
      ...(text && { "data.path": textPathOf(record) }),
    };
    this.trainer = await Trainer.open(recipes[spec.recipe].recipe, {
      // A browser copies a file to append to it, and TensorBoard cannot reach its storage anyway.
      overrides: { ...overrides, "trainer.tensorboard": false },
      store,
      out: `${record.folder}/run`,
      quickStart: true,
      tuningCache,
    });
    const { adapter, parameters, warnings, recipe } = this.trainer;
    return {
      adapter,
      parameters,
      // The visitor knows a file by its own name, not by where we keep it.
      warnings: warnings.map((warning) => warning.replaceAll(textPathOf(record, ""), "")),
      words: String(recipe.model.words ?? ""),
      history: await readHistory(record.folder),
    };
  }

  /** Until it is paused or finished, or has taken `steps`. */
  play(steps: number | undefined, onSteps: (metrics: StepMetrics[]) => void): Promise<void> {
    const { trainer, saves } = this;
    const burst: StepMetrics[] = [];
    this.pauser = new AbortController();
    const onStep = async (metrics: StepMetrics): Promise<void> => {
      burst.push(metrics);
      if (metrics.step < trainer.step) return;
      await onSteps(burst.splice(0));
      if (saves.isDue) await saves.run(() => trainer.save());
    };
    return trainer.run({ steps, signal: this.pauser.signal, onStep });
  }

  pause(): void {
    this.pauser.abort();
  }

  /** Pauses, and waits until the run is saved. */
  settle(): Promise<void> {
    this.pause();
    return this.trainer.run({ steps: 0 });
  }

  async write(prompt: string, tokens: number, seed: number): Promise<{ step: number; text: string }> {
    const text = await this.trainer.generate(prompt, { tokens, seed });
    return { step: this.trainer.step, text };
  }

  inspect(text: string): Promise<Inspection> {
    return this.trainer.inspect(text);
  }

  async draw(prompts: string[], options: SampleOptions, keepsDenoising: boolean): Promise<Drawing> {
    const [denoising, warnings]: [DenoisingStep[], string[]] = [[], []];
    const clips = await this.trainer.sample(prompts, {
      ...options,
      onStep: keepsDenoising ? (step) => denoising.push(step) : undefined,
      onWarning: (warning) => warnings.push(warning),
    });
    return { step: this.trainer.step, clips, denoising, warnings };
  }

  /** The model as a Hugging Face folder. Training must be paused, or it might delete the checkpoint that is being read. */
  async zip(model: string): Promise<{ name: string; bytes: Uint8Array }> {
    const name = `${model}-step-${this.trainer.step}`;
    const [store, folder] = [await labStore, `${this.folder}/export`];
    const { zipSync } = await import("fflate");
    await store.remove(folder);
    await (await TrainedModel.open(store, `${this.folder}/run`)).export(folder);
    const files: Record<string, Uint8Array> = {};
    for (const file of await store.list(folder)) files[file] = await store.read(`${folder}/${file}`);
    await store.remove(folder);
    return { name: `${name}.zip`, bytes: zipSync({ [name]: files }, { level: 0 }) };
  }
}

/** Until this worker ends. */
function holdLock(record: RunRecord): Promise<void> {
  return new Promise((resolve, reject) => {
    const hold = (): Promise<void> => new Promise(() => resolve());
    const refuse = (): void =>
      reject(new InputError("This run is open in another tab. Close that one, or press Reset."));
    withRunLock(record, hold).then(refuse, reject);
  });
}
