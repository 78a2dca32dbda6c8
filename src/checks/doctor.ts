import { Gpu } from "../gpu/gpu.ts";
import { type Case, sizesOf } from "./case.ts";
import { CASES } from "./catalog.ts";
import { poseProblem, runProblem } from "./run.ts";
import { appliesTo, canRun, examplesOf, type Variant, variantsOf } from "./variants.ts";

export interface QuickCheck {
  name: string;
  variant: string;
  /** The largest relative error of any result. It is infinite if the kernel did not run. */
  error: number;
  passed: boolean;
  message?: string;
}

/** `quickChecks` on a device of their own. */
export async function* checkKernels(): AsyncGenerator<QuickCheck> {
  const gpu = await Gpu.open();
  try {
    yield* quickChecks(gpu);
  } finally {
    await gpu.close();
  }
}

/** Every variant of every kernel, on all but the slow examples. A row is yielded as soon as it is known. */
export async function* quickChecks(gpu: Gpu, cases: readonly Case[] = CASES): AsyncGenerator<QuickCheck> {
  for (const definition of cases) {
    for (const variant of variantsOf(definition).filter((rung) => canRun(rung, gpu.adapter))) {
      if (gpu.adapter.class === "software" && definition.slowVariants?.includes(variant.name)) continue;
      yield { name: definition.name, variant: variant.name, ...(await checkVariant(gpu, definition, variant)) };
    }
  }
}

async function checkVariant(
  gpu: Gpu,
  definition: Case,
  variant: Variant,
): Promise<Omit<QuickCheck, "name" | "variant">> {
  let error = 0;
  const examples = examplesOf(definition).filter((example) => !example.isSlow && appliesTo(example, variant));
  for (const { name, sizes } of examples) {
    try {
      const { errors, failure } = await runProblem(
        gpu,
        poseProblem(definition, sizesOf(definition, sizes)),
        variant.tuning,
        variant.lossyTolerance,
      );
      error = Math.max(error, ...Object.values(errors));
      if (failure) return { error, passed: false, message: `With ${name}, ${failure}.` };
    } catch (thrown) {
      const message = thrown instanceof Error ? thrown.message : String(thrown);
      return { error: Number.POSITIVE_INFINITY, passed: false, message };
    }
  }
  return { error, passed: true };
}
