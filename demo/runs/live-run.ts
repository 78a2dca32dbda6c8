/** The worker's side of a run: a trainer, and what the page may ask of it. */
import {
  type ChatOptions,
  type Clip,
  type GenerateOptions,
  InputError,
  type Inspection,
  type Reply,
  recipes,
  type SampleOptions,
  type StepMetrics,
  Trainer,
  type TrainerOptions,
  type TuningCache,
} from "../../src/index.ts";
import { Pacer } from "../engine/pacer.ts";
import type { RunSpec } from "../experiment/experiments.ts";
import { type BaseAccess, explainBase, type FileOptions, keptFilesOf } from "../finetune/base-files.ts";
import {
  labStore,
  type OwnText,
  type RunRecord,
  readHistory,
  textPathOf,
  withRunLock,
  writeLossBefore,
  writeOwnText,
  writeRecord,
} from "./shelf.ts";

export interface Opening {
  record: RunRecord;
  spec: RunSpec;
  text?: OwnText;
  /** Of a fine-tune. */
  base?: BaseAccess;
}

export interface Setup {
  adapter: Trainer["adapter"];
  parameters: number;
  trainableParameters: number;
  /** The bytes of GPU buffers that a step uses. */
  memory: number;
  warnings: readonly string[];
  notes: readonly string[];
  prompts: Trainer["prompts"];
  /** Those that a DiT knows. */
  words: string;
}

export type TuningProgress = Parameters<NonNullable<TrainerOptions["onTuning"]>>[0];

export type DenoisingStep = Parameters<NonNullable<SampleOptions["onStep"]>>[0];

export interface Drawing {
  step: number;
  clips: Clip[];
  denoising: DenoisingStep[];
  warnings: string[];
}

export interface Written {
  step: number;
  prompt: string;
  text: string;
  /** The files of any pictures that the prompt is about. */
  images?: Uint8Array[];
}

const ANSWER_TOKENS = 24;

/** A reload loses about this much training, or more where saving is slow. */
const SAVE_EVERY_MS = 3000;

export class LiveRun {
  private trainer!: Trainer;
  private folder = "";
  /** Set for a fine-tune. */
  private baseFiles: FileOptions | undefined;
  private speech = new AbortController();
  private talk = new AbortController();
  private pauser = new AbortController();
  private readonly saves = new Pacer(SAVE_EVERY_MS);

  async open(
    { record, spec, text, base }: Opening,
    tuningCache: TuningCache,
    onTuning: (progress: TuningProgress) => void,
  ): Promise<Setup & { history: StepMetrics[] }> {
    await holdLock(record);
    const store = await labStore;
    // The record goes last, so a copy that was cut short is never taken for the whole text.
    if (text) await writeOwnText(record, text);
    await writeRecord(record);
    this.folder = record.folder;
    this.baseFiles = base && (await keptFilesOf(base));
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
      onTuning,
      ...this.baseFiles,
    }).catch(explainBase);
    const { adapter, parameters, trainableParameters, ranks, warnings, notes, prompts, recipe } = this.trainer;
    // The user knows a file by its own name, not by where we keep it.
    const plain = (line: string): string => line.replaceAll(textPathOf(record, ""), "");
    return {
      adapter,
      parameters,
      trainableParameters,
      memory: ranks[0].memory.total,
      // A run that has only answered prompts has no checkpoint, and loses nothing by starting again.
      warnings: warnings.filter((warning) => !warning.startsWith(`${record.folder}/run has no checkpoint`)).map(plain),
      notes: notes.map(plain),
      prompts,
      words: String(recipe.model.words ?? ""),
      history: await readHistory(record.folder),
    };
  }

  /** Until it is paused or finished, or has taken `steps`. */
  async play(steps: number | undefined, onSteps: (metrics: StepMetrics[]) => void): Promise<void> {
    const { trainer, saves } = this;
    const burst: StepMetrics[] = [];
    this.pauser = new AbortController();
    const onStep = async (metrics: StepMetrics): Promise<void> => {
      burst.push(metrics);
      if (metrics.step < trainer.step) return;
      await onSteps(burst.splice(0));
      if (saves.isDue) await saves.run(() => trainer.save());
    };
    const before = this.baseFiles && trainer.step === 0 && (await trainer.evaluate());
    if (before) await writeLossBefore(this.folder, before.loss);
    return trainer.run({ steps, signal: this.pauser.signal, onStep });
  }

  pause(): void {
    this.pauser.abort();
  }

  /** Pauses, and waits until the run is saved. */
  settle(): Promise<void> {
    this.pause();
    this.hush();
    this.interrupt();
    return this.trainer.run({ steps: 0 });
  }

  async write(prompt: string, tokens: number, seed: number): Promise<Written> {
    const text = await this.trainer.generate(prompt, { tokens, seed });
    return { step: this.trainer.step, prompt, text };
  }

  /** Puts the held-out prompts to the model in turn. A `question` replaces their words, and keeps their pictures. */
  async quiz(question: string, turn: number): Promise<Written> {
    const { prompts } = this.trainer;
    const { prompt: heldOut = "", images } = prompts[turn % prompts.length] ?? {};
    const prompt = question || heldOut;
    const text = await this.trainer.generate(prompt, { tokens: ANSWER_TOKENS, temperature: 0, images });
    return { step: this.trainer.step, prompt, text, images };
  }

  /** The step that the answer is from, or undefined if `hush` cut it short. */
  async answer(
    prompt: Parameters<Trainer["generate"]>[0],
    options: GenerateOptions,
    onText: (piece: string) => unknown,
  ): Promise<number | undefined> {
    const { signal } = this.speech;
    let heard: unknown;
    let step: number | undefined;
    const pass = (piece: string): void => {
      signal.throwIfAborted();
      [heard, step] = [onText(piece), this.trainer.step];
    };
    try {
      await this.trainer.generate(prompt, { ...options, onText: pass });
      return step ?? this.trainer.step;
    } catch (error) {
      if (error !== signal.reason) throw error;
    } finally {
      await heard; // The pieces go by another channel, which the result could overtake.
    }
  }

  hush(): void {
    this.speech.abort();
    this.speech = new AbortController();
  }

  /** One greedy turn of a conversation, with the answer as its message has it. Undefined if no answer had begun. */
  async converse(
    earlier: ChatOptions,
    question: string,
    tokens: number,
    onText: (piece: string) => unknown,
  ): Promise<{ content: string; reply: Reply & { step: number } } | undefined> {
    const { signal } = this.talk;
    // The KV cache is the trainer's, so a new conversation with the same messages goes on where the last one ended.
    const chat = await this.trainer.chat(earlier);
    const known = chat.messages.length;
    let step: number | undefined;
    const pass = (piece: string): void => {
      step = this.trainer.step;
      onText(piece);
    };
    const reply = await chat.say(question, { tokens, temperature: 0, signal, onText: pass });
    const answer = chat.messages.at(known + 1);
    return answer && { content: answer.content, reply: { ...reply, step: step ?? this.trainer.step } };
  }

  /** Ends the conversation's answer where it has got to. */
  interrupt(): void {
    this.talk.abort();
    this.talk = new AbortController();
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
}

/** Until this worker ends. */
function holdLock(record: RunRecord): Promise<void> {
  return new Promise((resolve, reject) => {
    const hold = (): Promise<void> => new Promise(() => resolve());
    const refuse = (): void =>
      reject(new InputError("This run is open in another tab. Close that one, or press Reset."));
    withRunLock(record.folder, hold).then(refuse, reject);
  });
}
