/** What each of the Train view's models learns, in the words that the view shows. */

export interface Task {
  /** What the loss measures the surprise at. */
  predicts: string;
  /** The loss of a blind guess: the logarithm of the vocabulary's size. */
  blindLoss: number;
  /** What the samples will show, before there are any. */
  expectation: string;
  /** A prompt of the kind that it takes. */
  example?: string;
  /** Whether it learns from pictures, and so takes no plain text. */
  sees?: boolean;
}

const CONTINUING: Task = {
  predicts: "the next byte",
  blindLoss: 5.55,
  expectation: "The model will continue your prompt. Expect noise, then letters, then words.",
};

const TASKS: Record<string, Task | undefined> = {
  "mini-qwen-vl": {
    predicts: "each byte of the answer",
    blindLoss: 5.56,
    expectation: "The model will answer questions about pictures that it never trains on.",
    example: "What colour?",
    sees: true,
  },
  "mini-bert": {
    predicts: "each masked byte",
    blindLoss: 5.55,
    expectation: "The model will fill in each [MASK], from the bytes on both sides of it.",
    example: "the wh[MASK]le",
  },
  "mini-t5": {
    predicts: "each byte that was cut out",
    blindLoss: 5.87,
    expectation: "The model will write what belongs in each numbered gap.",
    example: "the white <extra_id_0> swam",
  },
};

export function taskOf(recipe: string): Task {
  return TASKS[recipe] ?? CONTINUING;
}
