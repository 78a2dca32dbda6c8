import { expect, test } from "vitest";
import { Trainer } from "../../src/index.ts";
import { ALL_FP8, afterTwoSteps } from "../support/fp8.ts";
import { worstGradientError } from "../support/numbers.ts";
import { reuseWorkers } from "../support/reuse-workers.ts";
import { storeWithText, TINY } from "../support/runs.ts";
import { layout } from "../support/sharded.ts";

reuseWorkers();

// These layouts round at the same points as one rank does, so only the order of some f32 sums differs.
test.each([
  ["dp=2 shard=optimizer", {}],
  ["dp=2 shard=gradients overlap", { "optim.name": "muon" }],
  ["dp=2 shard=full overlap", {}],
  ["dp=2 shard=full", { "lora.rank": 2 }],
  ["pp=2 recompute", {}],
])("with weights and attention in fp8, %s gives one rank's results: %o", async (words, overrides) => {
  const [one, many] = [await afterTwoSteps("", overrides), await afterTwoSteps(words, overrides)];
  expect(worstGradientError(many.gradients, one.gradients)).toBeLessThan(1e-5);
  expect(many.valLoss / one.valLoss).toBeCloseTo(1, 5);
});

// These round partial sums to bf16, after which fp8 may round the other way. A wrong scale would give 1 or more.
test.each(["", "tp=2 sp cp=2 shard=full", "cp=2 context=ulysses"])(
  "with weights and attention in fp8, the layout '%s' gives f32's gradients to its rounding",
  async (words) => {
    const f32 = { "trainer.precision": "f32", "trainer.fp8ParamGather": false, "trainer.fp8Attention": false };
    const [exact, narrow] = [await afterTwoSteps("", f32, 0), await afterTwoSteps(words, {}, 0)];
    const error = worstGradientError(narrow.gradients, exact.gradients);
    if (process.env.SHARDLAB_DEBUG) console.log(words, error);
    expect(error).toBeLessThan(0.25);
    expect(narrow.valLoss / exact.valLoss).toBeCloseTo(1, 2);
  },
);

test("a frozen base in fp8 predicts alike from its own rank, and from a copy of FSDP's shards", async () => {
  const logitsUnder = async (words) => {
    const overrides = { ...ALL_FP8, "lora.rank": 2, ...layout(words) };
    const trainer = await Trainer.open(TINY, { store: storeWithText(), overrides });
    try {
      return [
        await trainer.predict({ tokens: [trainer.tokenize("It is a way")] }),
        await trainer.generate("It", { tokens: 4, temperature: 0 }),
      ];
    } finally {
      await trainer.close();
    }
  };
  expect(await logitsUnder("dp=2 shard=full transport=shared")).toEqual(await logitsUnder(""));
});
