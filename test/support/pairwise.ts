import { permutedIndex, randomKey } from "../../src/data/random.ts";

/** A few valid cases in which any two choices that can go together do so at least once. Each case is a list of choices. */
export function pairwise(factors: string[][], isValid: (choices: string[]) => boolean, seed: number): string[][] {
  const product = factors.reduce(
    (cases, levels) => cases.flatMap((some) => levels.map((level) => [...some, level])),
    [[]],
  );
  const valid = product.filter(isValid);
  const shuffled = valid.map((_, index) => valid[permutedIndex(randomKey(seed), valid.length, index)]);
  const pairsOf = (choices) => choices.flatMap((a, i) => choices.slice(i + 1).map((b, j) => `${i} ${a} ${j} ${b}`));
  const uncovered = new Set(valid.flatMap(pairsOf));
  const chosen = [];
  while (uncovered.size > 0) {
    const gains = shuffled.map((choices) => pairsOf(choices).filter((pair) => uncovered.has(pair)).length);
    const best = shuffled[gains.indexOf(Math.max(...gains))];
    chosen.push(best);
    for (const pair of pairsOf(best)) uncovered.delete(pair);
  }
  return chosen;
}
