import { expect, test } from "vitest";
import { drawClips } from "../../src/data/diffusion/draw.ts";
import { heun, noiseLevels, scalings } from "../../src/data/diffusion/edm.ts";
import { SIGMA_DATA } from "../../src/data/diffusion/objective.ts";
import { pack } from "../../src/data/packing.ts";
import { normals, randomKey } from "../../src/data/random.ts";
import { relativeError } from "../support/numbers.ts";

const [MEAN, STD] = [0.3, 0.7];

/** For data drawn from one Gaussian, the best denoiser is a line, and the sampler's path is known. */
const ideal = (x, sigma, mean = MEAN) => mean + (STD ** 2 / (STD ** 2 + sigma ** 2)) * (x - mean);
const endOfPath = (noise, mean = MEAN) => mean + ((80 * noise - mean) * STD) / Math.hypot(STD, 80);

test("the noise levels fall from 80 to 0.002, and then to 0", () => {
  const levels = noiseLevels(35);
  expect([levels[0], levels[17], levels[34], levels[35]].map((sigma) => Number(sigma.toPrecision(5)))).toEqual([
    80, 2.5152, 0.002, 0,
  ]);
});

test("the sampler's error falls at second order", async () => {
  const noise = normals(1, 64);
  const errorAt = async (steps) =>
    relativeError(
      await heun(async (x, sigma) => x.map((value) => ideal(value, sigma)), noise, steps),
      Array.from(noise, (value) => endOfPath(value)),
    );
  const errors = await Promise.all([20, 40, 80, 160, 320].map(errorAt));
  const orders = errors.slice(1).map((error, index) => Math.log2(errors[index] / error));
  if (process.env.SHARDLAB_DEBUG) console.log({ errors, orders });
  for (const order of orders) expect(Math.abs(order - 2)).toBeLessThan(0.2);
});

test.each([0, 2])(
  "guidance %d moves the mean past the prompt's own by that many times the difference",
  async (guidance) => {
    const model = {
      patch: 2,
      channels: 1,
      hidden: 16,
      text: "words",
      textLength: 1,
      textDim: 4,
      maxFrames: 1,
      maxSide: 4,
    };
    const drawer = { ...model, words: "up down", sampleSize: "1x2x2" };
    // A network that is exact for N(MEAN) given "up", N(−MEAN) given "down", and N(0) given nothing.
    const predict = async ({ fields, rowFields }) =>
      fields.patches.map((input, index) => {
        const sigma = sigmaOf(rowFields.noise);
        const scale = scalings(sigma);
        const mean = [MEAN, -MEAN][rowFields.text[index >> 2]] ?? 0;
        return (ideal(input / scale.in, sigma, mean) - (scale.skip * input) / scale.in) / scale.out;
      });
    const sigmaOf = (sinusoids) => Math.exp(4 * Math.atan2(sinusoids[0], sinusoids[8]));
    const clips = await drawClips(predict, drawer, ["up", "down"], { guidance, steps: 200, seed: 5 });
    for (const [index, sign] of [1, -1].entries()) {
      const noise = normals(randomKey(5, "sample", index), 4);
      const expected = noise.map((value) => endOfPath(value, sign * MEAN * (1 + guidance)) / SIGMA_DATA);
      expect(relativeError(clips[index].values, expected)).toBeLessThan(1e-3);
    }
  },
);

test("packing takes the longest first, each into the first pack with room", () => {
  expect(pack([2, 7, 4, 3, 6, 1], 8, 8)).toEqual([
    [1, 5],
    [4, 0],
    [2, 3],
  ]);
  expect(pack([1, 1, 1], 8, 2)).toEqual([[0, 1], [2]]);
});
