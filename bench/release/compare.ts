// How much faster this tree is than the release. Both are loaded into one process and take turns, so that a busy spell
// slows them alike. It takes under five minutes on two cores; run it on an idle machine:
//   deno run -A bench/release/compare.ts [--release FOLDER] [--model SOURCE] [--only NAME ...] [--rounds N]
import { Command, Option } from "commander";
import { exit } from "../../src/cli/host.ts";
import { InputError } from "../../src/errors.ts";
import { probeAdapter } from "../../src/train/cluster/workers.ts";
import { timingOf } from "../../src/train/tuning/timing.ts";
import { figure, table } from "../../src/util/format.ts";
import { parseCount, runCommand } from "../quality/command.ts";
import { type Contender, MEASURES, type Measure } from "./measures.ts";
import { RELEASE_COMMIT, type Tree, withTrees } from "./trees.ts";

interface Flags {
  release?: string;
  model: string;
  only?: string[];
  rounds?: number;
}

/** Each tree's samples. The order flips in every round, so that a machine that warms up favours neither. */
async function race(measure: Measure, trees: readonly Tree[], flags: Flags): Promise<number[][]> {
  const { rounds = measure.rounds } = flags;
  const contenders: Contender[] = [];
  try {
    // Nothing is timed yet, so one tree may draw its weights while the other compiles.
    contenders.push(...(await Promise.all(trees.map((tree) => measure.open(tree, flags.model)))));
    const samples = trees.map((): number[] => []);
    for (let round = 0; round < rounds; round++) {
      for (const index of round % 2 === 0 ? [0, 1] : [1, 0]) samples[index].push(await contenders[index].sampleMs());
      console.error(
        `${measure.name}, round ${round + 1}: ${samples.map((own) => figure(own[round])).join(" and ")} ms`,
      );
    }
    return samples;
  } catch (error) {
    // The release has an InputError class of its own.
    throw error instanceof Error && error.name === "InputError" ? new InputError(error.message) : error;
  } finally {
    for (const contender of contenders) await contender.close();
  }
}

function rowOf({ name, unit }: Measure, [released, current]: number[][]): string[] {
  const show = (ms: number): string => figure(unit === "tokens/s" ? 1000 / ms : ms);
  const ratios = released.map((ms, round) => ms / current[round]);
  const range = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  return [name, unit, show(timingOf(released).ms), show(timingOf(current).ms), timingOf(ratios).ms.toFixed(2), range];
}

async function compare(flags: Flags): Promise<void> {
  const rows = [["measure", "unit", "release", "this tree", "times as fast", "over the rounds"]];
  await withTrees(flags.release, async (trees) => {
    for (const measure of MEASURES.filter(({ name }) => flags.only?.includes(name) ?? true)) {
      rows.push(rowOf(measure, await race(measure, trees, flags)));
    }
  });
  console.log(`On ${(await probeAdapter()).name}. Each figure is a median over the rounds.\n${table(rows)}`);
}

await runCommand(
  new Command("compare")
    .option("--release <folder>", `a checkout with its node_modules; without this, git makes one of ${RELEASE_COMMIT}`)
    .option("--model <source>", "SmolLM2's folder, or its hf:// name", "hf://HuggingFaceTB/SmolLM2-135M-Instruct")
    .addOption(new Option("--only <name...>", "only these measures").choices(MEASURES.map(({ name }) => name)))
    .option("--rounds <count>", "how many turns each tree takes", parseCount)
    .action(compare),
);
await exit(Deno.exitCode);
