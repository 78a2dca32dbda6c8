import { describe, expect, test } from "vitest";
import { drawClips } from "../../src/data/diffusion/draw.ts";
import { objectiveOf } from "../../src/data/diffusion/objectives.ts";
import { normals, randomKey } from "../../src/data/random.ts";
import { relativeError } from "../support/numbers.ts";

const [MEAN, STD] = [0.3, 0.7];

// For data drawn from one Gaussian, the best guesses at the clean value and at the noise are lines in z, and the flow
// carries each noise to the value of the same quantile.
const variance = (t) => ((1 - t) * STD) ** 2 + t ** 2;
const cleanAt = (z, t, mean = MEAN) => mean + ((1 - t) * STD ** 2 * (z - (1 - t) * mean)) / variance(t);
const noiseAt = (z, t, mean = MEAN) => (t * (z - (1 - t) * mean)) / variance(t);
const endOfPath = (noise, mean = MEAN) => mean + STD * noise;

describe.each([
  ["flow", (z, t, mean?) => noiseAt(z, t, mean) - cleanAt(z, t, mean)],
  ["flow-clean", cleanAt],
])("%s", (objective, ideal) => {
  const { trainingPair, sample } = objectiveOf({ objective });

  test.each([0.2, 2])("least squares on its training pairs at σ = %d finds the ideal network", (sigma) => {
    const count = 100_000;
    const clean = normals(1, count).map((value) => MEAN + STD * value);
    const { input, target, level } = trainingPair(clean, normals(2, count), sigma);
    const mean = (values) => values.reduce((sum, value) => sum + value, 0) / count;
    const [x, y] = [mean(input), mean(target)];
    const slope = mean(input.map((z, i) => (z - x) * target[i])) / mean(input.map((z) => (z - x) ** 2));
    for (const z of [-1, 1]) expect(y + slope * (z - x)).toBeCloseTo(ideal(z, level), 1.5);
    // The same ratio of noise to signal as in EDM, whose data is halved.
    expect(level / (1 - level)).toBeCloseTo(sigma / 0.5, 10);
  });

  test("the sampler's error falls at first order", async () => {
    const noise = normals(1, 64);
    const network = async (input, t) => Float64Array.from(input, (z) => ideal(z, t));
    const expected = Array.from(noise, (value) => endOfPath(value));
    const errors = await Promise.all(
      [20, 40, 80, 160].map(async (steps) => relativeError(await sample(network, noise, steps), expected)),
    );
    for (const [index, error] of errors.slice(1).entries()) expect(Math.log2(errors[index] / error)).toBeCloseTo(1, 1);
  });

  test.each([0, 2])("guidance %d moves the mean that many times the difference further", async (guidance) => {
    const sizes = { patch: 2, channels: 1, hidden: 16, textLength: 1, textDim: 4, maxFrames: 1, maxSide: 4 };
    const model = { ...sizes, objective, text: "words", words: "up down", sampleSize: "1x2x2" };
    // A network that is exact for N(MEAN) given "up", N(−MEAN) given "down", and N(0) given nothing.
    const predict = async ({ fields, rowFields: { noise, text } }) =>
      fields.patches.map((z, index) => ideal(z, Math.atan2(noise[0], noise[8]), [MEAN, -MEAN][text[index >> 2]] ?? 0));
    const clips = await drawClips(predict, model, ["up", "down"], { guidance, steps: 1000, seed: 5 });
    for (const [index, sign] of [1, -1].entries()) {
      const noise = normals(randomKey(5, "sample", index), 4);
      const expected = noise.map((value) => endOfPath(value, sign * MEAN * (1 + guidance)));
      expect(relativeError(clips[index].values, expected)).toBeLessThan(3e-3);
    }
  });
});
