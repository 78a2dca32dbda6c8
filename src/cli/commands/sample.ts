import type { Command } from "commander";
import type { Clip } from "../../data/clips/clip.ts";
import { gridOf } from "../../data/clips/grid.ts";
import type { Prompt, SampleOptions } from "../../data/diffusion/draw.ts";
import { InputError } from "../../errors.ts";
import { parseOptions, whole } from "../../fields.ts";
import { openSafetensors, writeSafetensors } from "../../io/tensors/safetensors.ts";
import { playbackFps } from "../../tasks/diffusion.ts";
import { collect } from "../flags.ts";
import { absolutePath, checkWritable, displayPath, store } from "../host.ts";
import { printResult } from "../output.ts";
import { SOURCE, withModel } from "./model-commands.ts";

interface Flags extends SampleOptions {
  prompt?: string[];
  embedding?: string[];
  out: string;
  count?: string;
}

const MAX_COUNT = 1024;

export function addSampleCommand(program: Command): void {
  program
    .command("sample")
    .description("draw images or clips with a DiT")
    .argument("<source>", SOURCE)
    .option("--prompt <text>", "what to draw; give several for a column of each", collect)
    .option(
      "--embedding <file>",
      'instead, a safetensors file with a tensor "text", for model.text=embeddings',
      collect,
    )
    .requiredOption("--out <file>", "a .png (animated for clips), a .gif, or .safetensors for latents")
    .option("--count <n>", "how many for each prompt (default: 16 for one prompt, and 4 each for several)")
    .option("--steps <n>", "noise levels (default: 35)")
    .option("--guidance <w>", "how far to push towards the prompt; 0 is not at all (default: 1.5)")
    .option("--size <FxHxW>", "frames, height and width (default: those of the largest training sample)")
    .option("--seed <n>", "the same seed gives the same pictures (default: 0)")
    .option("--base", "leave the LoRA adapter out, to see what the model drew before")
    .action(sample);
}

async function sample(source: string, flags: Flags, command: Command): Promise<void> {
  const { prompt = [], embedding = [], out, count: given, ...options } = flags;
  const kinds = prompt.length + embedding.length;
  if (kinds === 0) throw new InputError('Say what to draw, as in --prompt "red circle".');
  const { count } = parseOptions({ count: whole(1, MAX_COUNT).default(kinds > 1 ? 4 : 16) }, { count: given });
  await checkWritable("--out", out, [".png", ".apng", ".gif", ".safetensors"]);

  const { clips, fps } = await withModel(source, async (model) => {
    const embeddings = await Promise.all(embedding.map((path) => readEmbedding(path, model.recipe.model.textDim)));
    const prompts = Array.from({ length: count }, (): Prompt[] => [...prompt, ...embeddings]).flat();
    return { clips: await model.sample(prompts, options), fps: playbackFps(model.recipe.model) };
  });
  if (/\.safetensors$/i.test(out)) await writeLatents(out, clips);
  else {
    const { encodeGif, encodePng } = await import("../../io/image/picture.ts");
    const grid = gridOf(clips, kinds > 1 ? kinds : undefined);
    await store.write(out, await (/\.gif$/i.test(out) ? encodeGif : encodePng)(grid, fps));
  }
  const [{ frames, height, width, channels }] = clips;
  const result = { out: absolutePath(out), count: clips.length, frames, height, width, channels };
  printResult(command, result, `${clips.length} sample(s) are in ${displayPath(out)}`);
}

async function readEmbedding(path: string, textDim: unknown): Promise<Float32Array> {
  const file = await openSafetensors(store, path);
  if (!file.shapes.has("text")) throw new InputError(`${path} has no tensor "text". Save the embedding by that name.`);
  const width = file.shapes.get("text")?.at(-1);
  if (textDim !== undefined && width !== textDim) {
    throw new InputError(
      `${path} has "text" in rows of ${width}, but model.textDim is ${textDim}. Use the model's own encoder.`,
    );
  }
  return file.read("text");
}

/** One tensor, "latents" [count, channels, frames, height, width], as a VAE's decoder takes it. */
function writeLatents(path: string, clips: readonly Clip[]): Promise<void> {
  const [{ frames, height, width, channels }] = clips;
  const places = frames * height * width;
  async function* values(): AsyncGenerator<Float32Array> {
    yield new Float32Array(clips.length * channels * places).map((_, index) => {
      const plane = Math.floor(index / places);
      return clips[Math.floor(plane / channels)].values[(index % places) * channels + (plane % channels)];
    });
  }
  return writeSafetensors(
    store,
    path,
    [{ name: "latents", shape: [clips.length, channels, frames, height, width] }],
    values(),
  );
}
