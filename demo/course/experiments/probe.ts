/**
 * Measures runs for the course's experiments. With WebGPU it trains for real. Without it, memory and traffic are read from
 * a trace of the same programs, and whatever needs arithmetic is left undefined.
 */
import {
  describeLayout,
  type Plan,
  plan,
  type RankEvent,
  recipes,
  type StepMetrics,
  type Timeline,
  Trainer,
  type TrainerOptions,
} from "../../../src/index.ts";
import { sum } from "../../components/format.ts";
import type { RecipeName } from "../../experiment/experiments.ts";

export type Fields = Record<string, string | number | boolean>;

export interface Step {
  /** The first rank's. In a pipeline, that is the first stage's. */
  memory: Record<"weights" | "gradients" | "optimizer" | "saved", number>;
  /** The saved activations of the last rank, and so of a pipeline's last stage. */
  savedByLast: number;
  /** By the rank that sends the most. */
  bytesSent: number;
  loss?: number;
  gradNorm?: number;
}

/** All the ranks share one device, so each kernel is compiled once. Tuning would only delay so short a run. */
const BRIEF: Fields = { "parallel.transport": "shared", "trainer.tune": false, "trainer.evalBatches": 1 };

export class Probe {
  constructor(readonly hasGpu: boolean) {}

  /** Traces a step without running it. */
  trace(fields: Fields, recipe: RecipeName = "mini-llama"): Promise<Plan> {
    return plan(recipes[recipe].recipe, { overrides: fields });
  }

  /** Takes a run's first step. */
  async step(fields: Fields, recipe: RecipeName = "mini-llama"): Promise<Step> {
    return (
      (await this.withRun(fields, recipe, (trainer) => firstStep(trainer))) ?? stepOf(await this.trace(fields, recipe))
    );
  }

  /** The bytes that the first rank sends in a step by one kind of collective, such as "ring". */
  async traffic(name: string, fields: Fields, recipe: RecipeName = "mini-llama"): Promise<Step & { bytes: number }> {
    const bytesIn = (sent: readonly { name: string; bytes: number }[]): number =>
      sum(sent.filter((collective) => collective.name === name).map(({ bytes }) => bytes));
    const measured = await this.withRun(fields, recipe, async (trainer) => {
      const events: RankEvent[] = [];
      const step = await firstStep(trainer, (heard) => events.push(...heard));
      return { ...step, bytes: bytesIn(events.filter(({ rank }) => rank === 0)) };
    });
    if (measured) return measured;
    const traced = await this.trace(fields, recipe);
    return { ...stepOf(traced), bytes: bytesIn(traced.stages[0].collectives) };
  }

  /** A pipeline's step, as it would run with a GPU for each stage. Without WebGPU, the stages are taken to be equal. */
  async pipeline(fields: Fields): Promise<Step & Timeline> {
    const measured = await this.withRun(fields, "mini-llama", async (trainer) => ({
      ...(await firstStep(trainer)),
      ...(await trainer.replayTimeline()),
    }));
    if (measured) return measured;
    const { schedule } = describeLayout(recipes["mini-llama"].recipe, fields);
    return { ...stepOf(await this.trace(fields)), ...schedule };
  }

  /** Opens a run, lends it to `use` and closes it. Without WebGPU, it gives undefined. */
  async withRun<T>(
    fields: Fields,
    recipe: RecipeName,
    use: (trainer: Trainer) => Promise<T>,
    options: Pick<TrainerOptions, "store" | "out"> = {},
  ): Promise<T | undefined> {
    if (!this.hasGpu) return undefined;
    const overrides = { ...BRIEF, ...fields };
    const trainer = await Trainer.open(recipes[recipe].recipe, { overrides, quickStart: true, ...options });
    try {
      return await use(trainer);
    } finally {
      await trainer.close();
    }
  }
}

function stepOf({ stages, bytesSent }: Plan): Step {
  return { memory: stages[0].memory, savedByLast: stages[stages.length - 1].memory.saved, bytesSent };
}

/** Trains to the recipe's last step, and gives the metrics of each. */
export async function train(trainer: Trainer): Promise<StepMetrics[]> {
  const steps: StepMetrics[] = [];
  await trainer.run({ onStep: (metrics) => void steps.push(metrics) });
  return steps;
}

export async function firstStep(trainer: Trainer, onEvents?: (events: RankEvent[]) => void): Promise<Step> {
  const steps: StepMetrics[] = [];
  await trainer.run({ steps: 1, onStep: (metrics) => void steps.push(metrics), onEvents });
  const [{ loss, gradNorm, bytesSent = 0 }] = steps;
  const memories = trainer.ranks.map(({ memory }) => memory);
  return { memory: memories[0], savedByLast: memories[memories.length - 1].saved, bytesSent, loss, gradNorm };
}
