import type { SampleArrays } from "../../data/samples.ts";
import { InputError } from "../../errors.ts";
import { withHub } from "../../io/hub/hub-store.ts";
import type { Store } from "../../io/store/store.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import type { Clip, Prompt, SampleOptions } from "../../tasks/task.ts";
import { type ExportOptions, exportSource, openForPeft } from "../checkpoint/export.ts";
import { lookUpModel, type ModelListing } from "../checkpoint/look-up.ts";
import { readDifferently } from "../checkpoint/manifest.ts";
import { openSource, type Source, withEma } from "../checkpoint/source.ts";
import { scatter } from "../checkpoint/whole-tensors.ts";
import { Cluster } from "../cluster/cluster.ts";
import { deviceFor, type HostOptions } from "../cluster/device.ts";
import { type Evaluation, evaluate } from "../evaluate.ts";
import { resolveWithData } from "../prepare.ts";
import type { Overrides, Recipe } from "../recipe/fields.ts";
import { onOneRank } from "../recipe/recipe.ts";
import { type ChatOptions, type Conversation, startConversation } from "./conversation.ts";
import { drawOn } from "./draw.ts";
import { continuesRawText, type GenerateOptions, generateText } from "./generate.ts";
import { predictOutputs, tokenize } from "./predict.ts";
import type { Predictions } from "./predictor.ts";
import type { TextOrChat } from "./prompt.ts";

/**
 * A saved model that has been read and checked, for evaluation, generation and export. It holds no GPU: each call that
 * needs one opens a device, loads the weights, and closes the device again. A conversation keeps its device.
 */
export class TrainedModel {
  /** What the user should hear about the model and any data that it has been given. */
  readonly warnings: string[];

  private constructor(
    private readonly store: Store,
    private readonly source: Source,
    private readonly host: HostOptions,
  ) {
    this.warnings = [...source.warnings];
  }

  /** `path` is a run folder, a checkpoint folder, a Hugging Face model folder or hf://ORG/NAME. */
  static async open(store: Store, path: string, host: HostOptions = {}): Promise<TrainedModel> {
    const files = withHub(store, host);
    return new TrainedModel(files, await openSource(files, path), host);
  }

  /** What prompt a Hugging Face folder or a PEFT adapter would take. It reads the configs, and no weights. */
  static lookUp(store: Store, path: string, host: HostOptions = {}): Promise<ModelListing> {
    return lookUpModel(withHub(store, host), path);
  }

  /**
   * Like `open` and then `export`, except that the format "peft" does not need the adapter's base. It returns the
   * folder that it read, which for a run is a checkpoint, and any warnings.
   */
  static async export(
    store: Store,
    path: string,
    folder: string,
    options: ExportOptions = {},
    host: HostOptions = {},
  ): Promise<{ source: string; warnings: string[] }> {
    const files = withHub(store, host);
    const source = await (options.format === "peft" ? openForPeft : openSource)(files, path);
    const warnings = await exportSource(files, source, folder, options, host);
    return { source: source.path, warnings: [...source.warnings, ...warnings] };
  }

  get recipe(): Recipe {
    return this.source.recipe;
  }

  /** Whether `generate` takes its prompt as a turn of a chat. */
  get isChat(): boolean {
    return this.source.tokenizer?.chat !== undefined;
  }

  /** Whether the text that `generate` gives goes on from the prompt. An answer, or a text filled in, stands alone. */
  continuesPrompt({ raw = false }: Pick<GenerateOptions, "raw"> = {}): boolean {
    return continuesRawText(this.recipe) && (raw || !this.isChat);
  }

  /** Evaluates all of `data.path` if the overrides give one, and otherwise the run's validation split. */
  async evaluate(overrides: Overrides = {}): Promise<Evaluation> {
    const stray = Object.keys(overrides).find((key) => !/^(data\.|parallel\.|trainer\.precision$)/.test(key));
    if (stray)
      throw new InputError(
        `${stray} has no bearing on an evaluation. Only data and parallel fields, and trainer.precision, do.`,
      );
    const { recipe: saved, data: trainedOn, tokenizer } = this.source;
    const isOtherData = "data.path" in overrides;
    if (!isOtherData && !trainedOn)
      throw new InputError("This model has no validation split of its own. Give data.path.");
    const base = { ...onOneRank(saved), data: { ...saved.data, tokenizer: undefined } };
    const asked = isOtherData ? { ...overrides, "data.split": "100" } : overrides;
    const request = { origin: saved, tokenizer, trains: false, files: this.host };
    const { recipe, data, warnings } = await resolveWithData(this.store, base, asked, request);
    this.warnings.push(...warnings);
    const overridesData = Object.keys(overrides).some((key) => key.startsWith("data."));
    if (!overridesData && data.fingerprint !== trainedOn) {
      const change = `${recipe.data.path} has changed since the run, so its validation split may hold trained text.`;
      this.warnings.push(`${change} ${readDifferently(this.source) ?? ""}`.trimEnd());
    }
    const dataset = isOtherData ? data.train : data.validation;
    const result =
      dataset.size > 0 && (await this.onDevice(recipe, this.source, (cluster) => evaluate(cluster, recipe, dataset)));
    if (!result) throw new InputError(`The validation split of ${recipe.data.path} has no targets. Give data.path.`);
    if (!Number.isFinite(result.loss)) throw new Error("The loss is not finite: this model's weights have diverged.");
    return result;
  }

  /** The model's text for a prompt, or its answer to a list of messages. See `continuesPrompt`. */
  generate(prompt: TextOrChat, options: GenerateOptions = {}): Promise<string> {
    const [source, asked] = this.sourceFor(options);
    return this.withBestWeights((cluster) => generateText(cluster, source, prompt, asked), source);
  }

  /** Loads the weights, and starts a conversation. Call its `close` when done. */
  chat(options: ChatOptions = {}): Promise<Conversation> {
    const [source, asked] = this.sourceFor(options);
    return startConversation(source, asked, async () => {
      const cluster = await this.load(onOneRank(source.recipe), withEma(source));
      return { withModel: (use) => use(cluster, 0), close: () => cluster.close() };
    });
  }

  /** The model's outputs for these inputs, such as its logits or its hidden states. */
  predict(inputs: SampleArrays, outputs?: readonly string[]): Promise<Predictions> {
    return this.withBestWeights((cluster) => predictOutputs(cluster, this.recipe, inputs, outputs));
  }

  /** The token ids of a text, or of a chat under its template. */
  tokenize(text: TextOrChat): number[] {
    return tokenize(this.source.tokenizer, text);
  }

  /** Draws an image or a clip for each prompt, if the model is one that draws. */
  async sample(prompts: readonly Prompt[], options: SampleOptions = {}): Promise<Clip[]> {
    const onWarning = options.onWarning ?? ((warning: string) => void this.warnings.push(warning));
    const [source, asked] = this.sourceFor({ ...options, onWarning });
    const draw = (cluster: Cluster): Promise<Clip[]> =>
      drawOn(cluster, source.recipe, prompts, asked, source.openedBase?.recipe);
    const clips = await this.withBestWeights(draw, source);
    if (clips.every(({ values }) => values.every(Number.isFinite))) return clips;
    throw new Error("The samples are not finite: this model's weights have diverged.");
  }

  /**
   * Writes a Hugging Face folder, with any adapter merged in; in the format "peft", the adapter alone; or in the format
   * "torchrun", all that PyTorch needs to continue the run.
   */
  async export(folder: string, options: ExportOptions = {}): Promise<void> {
    this.warnings.push(...(await exportSource(this.store, this.source, folder, options, this.host)));
  }

  /** Some adapters also replace tensors of their base, and leaving the LoRA factors out would not undo that. */
  private sourceFor<Options extends { base?: boolean }>(options: Options): [Source, Options] {
    const { changedBase, tokenizer } = this.source;
    const original = options.base === true ? changedBase?.original : undefined;
    if (!original) return [this.source, options];
    return [
      { ...original, tokenizer: original.tokenizer ?? tokenizer },
      { ...options, base: false },
    ];
  }

  /** Puts the whole model on one rank, with its EMA weights if it has them. */
  private withBestWeights<T>(use: (cluster: Cluster) => Promise<T>, source = this.source): Promise<T> {
    return this.onDevice(onOneRank(source.recipe), withEma(source), use);
  }

  private async onDevice<T>(recipe: Recipe, source: Source, use: (cluster: Cluster) => Promise<T>): Promise<T> {
    const cluster = await this.load(recipe, source);
    try {
      return await use(cluster);
    } finally {
      await cluster.close();
    }
  }

  private async load(recipe: Recipe, { weights }: Source): Promise<Cluster> {
    const cluster = await Cluster.open({ ...(await deviceFor(this.host)), recipe, trains: false });
    try {
      await scatter(cluster, "weights", allFinite(weights));
      return cluster;
    } catch (error) {
      await cluster.close();
      throw error;
    }
  }
}

/**
 * Checks the weights as they are read, since a NaN need not show in the output. In a router it would just hide an
 * expert.
 */
function allFinite(source: TensorSource): TensorSource {
  const read = async (name: string): Promise<Float32Array> => {
    const values = await source.read(name);
    if (values.every(Number.isFinite)) return values;
    throw new InputError(`${source.path} has values that are not finite in ${name}. Use an earlier checkpoint.`);
  };
  return { ...source, read };
}
