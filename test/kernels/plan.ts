import process from "node:process";
import fc from "fast-check";
import { type Case, sizesOf } from "../../src/checks/case.ts";
import { appliesTo, examplesOf, variantsOf } from "../../src/checks/variants.ts";
import type { Trial } from "./trials.ts";

/** Set these to search further than the usual run does. */
const SEED = Number(process.env.KERNEL_SEED ?? 1);
const DRAWS = Number(process.env.KERNEL_DRAWS ?? 1);

/**
 * What one of the two runtimes tries. Compiling takes most of the time, so they share the work: each runs every variant
 * on the typical sizes, and they take turns at the other examples and at sizes that are drawn at random.
 */
export function trialsOf(definition: Case, runtime: 0 | 1): Trial[] {
  const variants = variantsOf(definition);
  const examples = examplesOf(definition).map((example, number) => ({
    name: example.name,
    sizes: sizesOf(definition, example.sizes),
    seed: 0,
    variants: variants.filter((variant, index) => {
      const isForBoth = number === 0 || variant.needs !== undefined || example.only !== undefined;
      return (isForBoth || (number + index) % 2 === runtime) && appliesTo(definition, example, variant);
    }),
  }));
  const draws = fc.record({ sizes: arbitrarySizes(definition), seed: fc.nat() });
  // A variant for decoding declines most sizes, so many more are drawn than are kept.
  const drawn = variants.flatMap((variant, index) =>
    fc
      .sample(draws, { seed: 1000 * SEED + index, numRuns: 100 * DRAWS })
      .filter((draw) => appliesTo(definition, draw, variant))
      .slice(0, DRAWS)
      .filter((_, number) => (number + index) % 2 === runtime)
      .map((draw) => ({ name: "drawn sizes", ...draw, variants: [variant] })),
  );
  return [...examples, ...drawn];
}

function arbitrarySizes(definition: Case): fc.Arbitrary<Trial["sizes"]> {
  const fields = Object.entries(definition.ranges).flatMap(([name, range]) =>
    range ? [[name, fc.integer({ min: range[0], max: range[1] })] as const] : [],
  );
  return fc.record(Object.fromEntries(fields)).map((sizes) => sizesOf(definition, sizes));
}
