/** The commands that take a trained model. */

import { type Command, Option } from "commander";
import { usableRaster } from "../../data/image-chat/resize.ts";
import { InputError } from "../../errors.ts";
import { isHubPath } from "../../io/hub/name.ts";
import { DTYPES } from "../../io/tensors/dtypes.ts";
import { EXPORT_FORMATS, type ExportOptions } from "../../train/checkpoint/export.ts";
import type { GenerateOptions, TimedGenerateOptions } from "../../train/inference/generate.ts";
import { TrainedModel } from "../../train/inference/trained-model.ts";
import { collect } from "../flags.ts";
import { absolutePath, displayPath, hostOptions, store } from "../host.ts";
import { count, printPiece, printResult, wantsJson, warn } from "../output.ts";
import { parseOverrides } from "../recipes.ts";

export const SOURCE = "a run folder, a checkpoint folder, a Hugging Face model or adapter folder, or hf://ORG/NAME";

/**
 * A checkpoint's run is found from its path, and an exported adapter records its base's, so neither may be relative.
 */
function sourcePath(source: string): string {
  return source === "" || isHubPath(source) ? source : absolutePath(source);
}

export async function withModel<T>(source: string, use: (model: TrainedModel) => Promise<T>): Promise<T> {
  const model = await TrainedModel.open(store, sourcePath(source), hostOptions());
  const result = await use(model);
  warn(model.warnings);
  return result;
}

export function addModelCommands(program: Command): void {
  program
    .command("eval")
    .description("measure the loss over all of data.path, or else over the run's validation split")
    .argument("<source>", SOURCE)
    .argument("[key=value...]", "changes to the recipe, such as data.path=notes.txt")
    .action(async (source: string, words: string[], _flags, command: Command) => {
      const result = await withModel(source, (model) => model.evaluate(parseOverrides(words)));
      const { loss, perplexity, targets } = result;
      const figures = [`loss ${loss.toFixed(4)}`, ...(perplexity ? [`perplexity ${perplexity.toFixed(2)}`] : [])];
      printResult(command, result, `${figures.join(", ")}, over ${count(targets)} targets`);
    });

  program
    .command("generate")
    .description("continue a prompt; a chat model or a T5 answers it, and a BERT fills its masks")
    .argument("<source>", SOURCE)
    .requiredOption("--prompt <text>", "the text to continue")
    .option("--image <file>", "a PNG or JPEG for a model that sees; repeat it for several", collect)
    .option("--tokens <n>", "the most tokens to add (default: 200)")
    .option("--temperature <t>", "0 always takes the likeliest token (default: 0.8)")
    .option("--top-p <p>", "draw only from the likeliest tokens that reach this probability (default: 1)")
    .option("--seed <n>", "the same seed gives the same text (default: 0)")
    .option("--raw", "give the prompt to the model as it is, with no chat template")
    .option("--base", "leave the LoRA adapter out, to see what the model said before")
    .action(generate);

  program
    .command("export")
    .description("write a folder that other tools can load")
    .argument("<source>", SOURCE)
    .requiredOption("--out <dir>", "a new or empty folder")
    .addOption(
      new Option(
        "--format <format>",
        "hf merges any adapter, gguf does so for llama.cpp, peft is the adapter alone, and torchrun continues the run",
      )
        .choices(EXPORT_FORMATS)
        .default("hf"),
    )
    .addOption(
      new Option("--dtype <type>", "hf and gguf: the weights' type; only gguf has q8_0 (default: f32)").choices(DTYPES),
    )
    .option("--steps <n>", "torchrun: the total to train to (default: the run's own)")
    .option("--account <name>", "torchrun: the Slurm account")
    .option("--partition <name>", "torchrun: the Slurm partition")
    .option("--nodes <n>", "torchrun: the nodes to ask for (default: 1)")
    .option("--gpus-per-node <n>", "torchrun: the GPUs of each (default: 8)")
    .option("--time <limit>", "torchrun: the job's time limit (default: 4:00:00)")
    .action(async (source: string, { out, ...options }: ExportOptions & { out: string }, command: Command) => {
      const { warnings } = await TrainedModel.export(
        store,
        sourcePath(source),
        absolutePath(out),
        options,
        hostOptions(),
      );
      warn(warnings);
      const { format } = options;
      const message =
        format === "torchrun"
          ? `The run is in ${displayPath(out)}. From there, continue it with "sbatch job.sbatch", or with\n` +
            "  torchrun --standalone --nproc-per-node GPUS train.py"
          : `The model is in ${displayPath(format === "gguf" ? `${out}/model.gguf` : out)}`;
      printResult(command, { out: absolutePath(out), format }, message);
    });
}

/** It is checked here too, since only here is its name known. */
async function readImage(path: string): Promise<Uint8Array> {
  if (/^[a-z][\w+.-]+:\/\//i.test(path)) {
    throw new InputError(`--image ${path} is a URL, and none is ever fetched. Save the file, and give its path.`);
  }
  const entry = await store.stat(absolutePath(path));
  if (entry?.kind !== "file") {
    throw new InputError(`--image ${path} ${entry ? "is a folder" : "does not exist"}. Give a PNG or JPEG file.`);
  }
  const bytes = await store.read(absolutePath(path));
  const raster = await usableRaster(bytes);
  if ("fault" in raster) throw new InputError(`--image ${path} is ${raster.fault} (${raster.cause}). Give another.`);
  return bytes;
}

type GenerateFlags = GenerateOptions & { prompt: string; image?: string[] };

async function generate(source: string, flags: GenerateFlags, command: Command): Promise<void> {
  const { prompt, image: paths = [], ...rest } = flags;
  const options = { ...rest, images: await Array.fromAsync(paths, readImage) };
  await withModel(source, async (model) => {
    const start = model.continuesPrompt(options) ? prompt : "";
    // The prompt waits for the first piece, so that bad input prints nothing here.
    let unprinted = start;
    const onText = (piece: string): void => {
      printPiece(unprinted + piece);
      unprinted = "";
    };
    const arrivals: number[] = [];
    const timed: TimedGenerateOptions = { ...options, onToken: () => void arrivals.push(performance.now()) };
    const completion = await model.generate(prompt, wantsJson(command) ? timed : { ...options, onText });
    const result = { prompt, completion, text: start + completion, tokensPerSecond: tokensPerSecond(arrivals) };
    printResult(command, result, unprinted);
  });
}

/** The clock starts at the first token, which arrives alone. So loading, compiling and the prompt are left out. */
function tokensPerSecond(arrivals: readonly number[]): number | null {
  if (arrivals.length < 2) return null;
  return (1000 * (arrivals.length - 1)) / (arrivals[arrivals.length - 1] - arrivals[0]);
}
