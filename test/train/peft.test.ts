import { expect, test } from "vitest";
import { openSource } from "../../src/train/source.ts";
import { expectCurves, expectGradients, expectLogits, fixture } from "../oracle/expected.ts";
import { fixtures, withProbe } from "../support/probe.ts";

const LAYOUTS = [{}, { "parallel.tp": 2, "parallel.sp": true, "data.seqLength": 20 }];

const expected = await fixture("llama-peft", "llama");

test("an adapter that PEFT saved opens on its base, with no warning", async () => {
  expect(await openSource(fixtures, "llama-peft")).toMatchObject({
    recipe: { model: { type: "llama", hidden: 40 }, lora: { rank: 3, alpha: 5, dropout: 0 } },
    warnings: [],
  });
});

test.each(LAYOUTS)("the adapter gives PEFT's loss and gradients under %o", async (layout) => {
  await withProbe({ ...expected.overrides, ...layout }, async (probe) => {
    await expectGradients(probe, expected);
    if (probe.recipe.parallel.tp === 1) await expectLogits(probe, expected);
  });
});

test.each(LAYOUTS)("it follows PEFT over ten AdamW steps under %o", async (layout) => {
  await expectCurves(expected, layout);
});
