/**
 * A task is what a model learns to do: its data, its loss, and the way that a trained model is used. The network itself
 * is an architecture (models/architecture.ts), and families.ts pairs the two. One task can train many architectures.
 *
 *   file            the model reads          and learns to predict     loss
 *   causal-lm.ts    text                     each next token           cross-entropy
 *   masked-lm.ts    text with masks          the masked tokens         cross-entropy
 *   seq2seq.ts      a source text            a target text             cross-entropy
 *   image-chat.ts   a chat with images       the answers               cross-entropy
 *   diffusion.ts    a noisy image            how to denoise it         squared error
 *   own-loss.ts     the user's arrays        what the user chooses     the user's own
 *
 * A task may also hook into the start of a run and make previews during it: see `TrainingData` below.
 *
 * A task's code runs in two places. `data`, `text` and `draw` run on the host, and work on typed arrays. `inputs` and
 * `loss` run on every rank while the step is traced (train/step.ts), and work on tensors. The two meet by name: the
 * field "tokens" of a batch from `data` is uploaded to the tensor that was declared as the input "tokens".
 */
import type { z } from "zod";
import type { Batch as HostBatch, Rows } from "../data/batch.ts";
import type { Clip } from "../data/clips/clip.ts";
import type { Predict, Prompt, SampleOptions } from "../data/diffusion/draw.ts";
import type { SampleArrays } from "../data/samples.ts";
import type { ShownSequence } from "../data/show-example.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import type { Tensor } from "../graph/tensor.ts";
import type { FileOptions } from "../io/host.ts";
import type { Store } from "../io/store/store.ts";
import type { Activations, BatchShape, CommonConfig, ModelHead } from "../models/architecture.ts";
import type { Lengths, TextGeneration } from "./generation.ts";

export type { Clip, Predict, Prompt, SampleOptions };

export interface Task<Config = CommonConfig, Batch = unknown, Head = ModelHead> {
  data: TaskData<Config>;
  /**
   * Declares what all layers share of one micro-batch, such as attention masks and positions. Every pipeline stage
   * calls this. An input that only one end of the model reads, such as the targets, is declared where it is read.
   */
  inputs(config: Config, shape: BatchShape): Batch;
  /** Computes the loss, which starts the backward pass, and reports its sum over the targets as "loss". */
  loss(head: Head, activations: Activations, batch: Batch): void;
  /** What the loss measures, as the user is told. It is empty for a loss of their own. */
  lossUnit: string;
  /** The figures that an evaluation adds to its mean loss. */
  metrics?(meanLoss: number): { perplexity?: number };
  /** How the model answers a prompt with text. Only a task whose data is tokens has this, and a tokenizer. */
  text?: TextGeneration<Config>;
  /** How `predict` runs the model on inputs of the user's. */
  prediction?: Prediction<Config, Batch, Head>;
  /** Draws an image or a video clip for each prompt. `predict` runs the model's forward pass. */
  draw?(
    predict: Predict,
    config: Config,
    prompts: readonly Prompt[],
    options: Omit<SampleOptions, "base">,
  ): Promise<Clip[]>;
}

interface Prediction<Config, Batch, Head> {
  /** Checks the inputs, and cuts them into forward passes of one shape. It runs on the host. */
  passes(config: Config, given: SampleArrays, microBatch: number): AsyncIterable<PredictionPass> | PredictionPass[];
  /**
   * All that a pass can give, each as [sequences, ...], and the names to give by default. `stages` are the activations
   * after the input and after each layer.
   */
  outputs(head: Head, stages: readonly Activations[], batch: Batch, config: Config): PredictionOutputs;
}

export interface PredictionPass extends Pick<BatchShape, "sequences" | "length" | "sideLength"> {
  batch: HostBatch;
  /** How many of the sequences are the user's. Any others only fill the batch. */
  samples: number;
}

export interface PredictionOutputs {
  byName: Record<string, () => Tensor>;
  usual: readonly string[];
}

interface TaskData<Config, Settings = DataSettings> {
  /** The task's part of the recipe's `data` section, with its own defaults for `path`, `seqLength` and `packing`. */
  fields: z.ZodObject;
  /** Whether the recipe gives every size, so that a plan need not open the data. */
  isSettled?(isGiven: (field: string) => boolean): boolean;
  /** A task with a conditioning sequence gives both lengths. Any other reads and predicts `seqLength` tokens. */
  lengths?(data: Settings, model: Config): Lengths;
  open(request: DataRequest<Config, Settings>): Promise<TrainingData>;
}

/** The recipe's `data` section: the fields that all tasks have, and any of the task's own. */
export interface DataSettings {
  path: string;
  seqLength: number;
  globalBatch: number;
  split: string;
  packing: boolean;
  [field: string]: unknown;
}

export interface DataRequest<Config, Settings = DataSettings> {
  store: Store;
  model: Config;
  data: Settings;
  seed: number;
  /** The `data` section of the model that `model.from` names. */
  origin?: DataSettings;
  /** The tokenizer of the model or the checkpoint that the run starts from. */
  tokenizer?: Tokenizer;
  files: FileOptions;
  /** False for an evaluation, in which the model learns nothing from this data. */
  trains: boolean;
  /** Whether a field, such as "data.seqLength", was set rather than left at its default. */
  isGiven(field: string): boolean;
}

/** The data of one run. The task's hooks into that run are here too, since what they do depends on the data. */
export interface TrainingData {
  train: Rows;
  validation: Rows;
  /** A hash of the contents, so that a resumed run can tell that they are the same. */
  fingerprint: string;
  warnings: string[];
  /** Warnings for a new run only, which a resumed run has heard already. */
  advice?: string[];
  /** Plain facts for the user, such as how well the rows pack. */
  notes?: string[];
  tokenizer?: Tokenizer;
  /** A few prompts from the held-out data, with which to show what the model writes. */
  prompts?: TextPrompt[];
  /** The first training sample as the model sees it. */
  showExample?(): Promise<ShownSequence[]>;
  /** The recipe fields that follow from the data, such as the size of the vocabulary. */
  settled: { model?: Record<string, unknown>; data?: Record<string, unknown> };
  /** The trainer calls this once the weights are loaded, before any step. Any rows that it returns replace `train`. */
  onStart?(run: StartingRun): Promise<Rows | undefined>;
  /** Makes a PNG file of what the model can do so far. The trainer saves one every `trainer.previewEvery` steps. */
  preview?(predict: Predict): Promise<Uint8Array>;
}

export interface StartingRun {
  store: Store;
  /** The run folder, unless the run saves nothing. */
  folder?: string;
  /** If so, the model is a checkpoint's, and no longer the one that the run began with. */
  isResumed: boolean;
  predict: Predict;
}

export interface TextPrompt {
  prompt: string;
  /** False for a turn of a chat. */
  raw: boolean;
  /** The files of any pictures that go with the prompt. */
  images?: Uint8Array[];
}
