/** Asks a trained vision-language model about pictures that it has never seen, and prints how often it is right. */
import { Command } from "commander";
import { COLOURS, FIGURES } from "../../src/data/clips/shapes.ts";
import { PICTURE_COUNT, pngOf, QUESTIONS, shapePicture } from "../../src/data/image-chat/shapes.ts";
import { permutedIndex, randomKey } from "../../src/data/random.ts";
import { taskOf } from "../../src/families.ts";
import { FolderStore, InputError } from "../../src/index.ts";
import { openSource, withEma } from "../../src/train/checkpoint/source.ts";
import { scatter } from "../../src/train/checkpoint/whole-tensors.ts";
import { Cluster } from "../../src/train/cluster/cluster.ts";
import { deviceFor } from "../../src/train/cluster/device.ts";
import { generateText } from "../../src/train/inference/generate.ts";
import { onOneRank } from "../../src/train/recipe/recipe.ts";
import { percent, table } from "../../src/util/format.ts";
import { range, sum } from "../../src/util/math.ts";
import { parseCount, runCommand } from "./command.ts";

const CHOICES = { colour: COLOURS.length, shape: FIGURES.length };
/** Room for the longest answer in bytes, and for the stop. */
const ANSWER_TOKENS = 12;
/** One shuffle alone can be several points off. */
const SHUFFLES = 20;

type Ask = (question: string, image: Uint8Array) => Promise<string>;

async function measure(run: string, { count }: { count: number }): Promise<void> {
  const source = withEma(await openSource(new FolderStore(Deno.cwd()), run));
  if (!taskOf(source.recipe.model).text?.seesImages) {
    throw new InputError(`${run} is not a model that sees. Give a run of mini-qwen-vl.`);
  }
  // TrainedModel would take the GPU anew for each question.
  const cluster = await Cluster.open({ ...(await deviceFor({})), recipe: onOneRank(source.recipe), trains: false });
  try {
    await scatter(cluster, "weights", source.weights);
    console.log(`${run}: greedy answers to ${2 * count} questions about ${count} pictures that are not in the data`);
    await score(count, (question, image) =>
      generateText(cluster, source, question, { images: [image], temperature: 0, tokens: ANSWER_TOKENS }),
    );
  } finally {
    await cluster.close();
  }
}

async function score(count: number, ask: Ask): Promise<void> {
  const pictures = range(count).map((offset) => shapePicture(PICTURE_COUNT + offset));
  const files = await Promise.all(pictures.map(pngOf));
  const keys = range(SHUFFLES).map((shuffle) => randomKey(0, "answers", shuffle));
  const rows = [["question", "right images", "shuffled images", "chance"]];
  for (const topic of ["colour", "shape"] as const) {
    const answers = await Array.fromAsync(files, async (file) => (await ask(QUESTIONS[topic], file)).trim());
    const rightWith = (imageOf: (index: number) => number): number =>
      pictures.filter((picture, index) => answers[imageOf(index)] === picture.answers[topic]).length;
    const right = rightWith((index) => index);
    // The words are the same for every picture, so with another's image a question gets the answer that that one got.
    const shuffled = sum(keys.map((key) => rightWith((index) => permutedIndex(key, count, index)))) / SHUFFLES;
    const shares = [shuffled / count, 1 / CHOICES[topic]].map(percent);
    rows.push([topic, `${percent(right / count)} (${right}/${count})`, ...shares]);
  }
  console.log(table(rows));
}

await runCommand(
  new Command("bench/quality/answers.ts")
    .argument("<run>", "the folder of a run on builtin:shapes")
    .option("--count <n>", "pictures, each of which gets both questions", parseCount, 240)
    .action(measure),
);
