/**
 * Prints the CPU time that each recipe's whole run would take on a software adapter, from a few of its steps. The
 * recipes take turns, so that other work on the machine slows them alike.
 */
import process from "node:process";
import { Command } from "commander";
import { InputError, Trainer } from "../../src/index.ts";
import { findRecipe } from "../../src/recipes/recipes.ts";
import { table } from "../../src/util/format.ts";
import { parseCount, runCommand } from "./command.ts";

const STEPS_PER_TURN = 5;

async function cpuSecondsPerStep(trainer: Trainer): Promise<number> {
  const [before, first] = [process.cpuUsage(), trainer.step];
  await trainer.run({ steps: STEPS_PER_TURN });
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6 / (trainer.step - first);
}

async function compare(names: string[], { turns }: { turns: number }): Promise<void> {
  const trainers: Trainer[] = [];
  try {
    for (const name of names) {
      const found = findRecipe(name);
      if (!found) throw new InputError(`There is no recipe called "${name}". \`shardlab recipes\` lists them.`);
      trainers.push(await Trainer.open(found.recipe));
    }
    if (trainers.some(({ recipe }) => recipe.trainer.steps <= (turns + 1) * STEPS_PER_TURN)) {
      throw new InputError(`A recipe is too short for ${turns} turns of ${STEPS_PER_TURN} steps. Lower --turns.`);
    }
    for (const trainer of trainers) await cpuSecondsPerStep(trainer); // Some drivers compile a kernel when it first runs.
    const seconds = trainers.map(() => 0);
    for (let turn = 0; turn < turns; turn++) {
      for (const [index, trainer] of trainers.entries()) seconds[index] += (await cpuSecondsPerStep(trainer)) / turns;
    }
    const totals = trainers.map(({ recipe }, index) => recipe.trainer.steps * seconds[index]);
    const rows = names.map((name, index) => [
      name,
      (1e3 * seconds[index]).toFixed(0),
      String(trainers[index].recipe.trainer.steps),
      totals[index].toFixed(0),
      (totals[index] / totals[0]).toFixed(2),
    ]);
    console.log(table([["recipe", "CPU ms a step", "steps", "CPU s", `/ ${names[0]}`], ...rows]));
  } finally {
    for (const trainer of trainers) await trainer.close();
  }
}

await runCommand(
  new Command("bench/quality/cost.ts")
    .argument("<recipes...>", "the names of recipes that need no files")
    .option("--turns <n>", `how many times each takes ${STEPS_PER_TURN} steps`, parseCount, 8)
    .action(compare),
);
