// The shapes in which people publish rows of text: which columns make a row, and which others change what it means.
import { InputError } from "../../errors.ts";

export interface Shape {
  kind: "ids" | "text" | "chat" | "pair";
  /** The columns that a row of this shape has. The last is the one that is learnt. */
  needs: readonly string[];
  /** A row that fits several shapes has the one of the lowest rank. Within a rank, it must have only one answer. */
  rank: number;
  /** For a pair: the columns that follow the prompt, if the row has them. */
  context?: readonly string[];
  /** For a pair: what goes between the prompt and the answer when there is no chat template. */
  joiner?: string;
}

const CHATS = ["conversations", "conversation", "dialog", "dialogue", "chat", "contents"];
const QUESTIONS = ["question", "query", "problem"];
export const ANSWERS = ["completion", "output", "response", "answer", "solution", "target", "targets", "chosen"];

function pairs(rank: number, prompts: string[], answers: string[], context: string[], joiner: string): Shape[] {
  return prompts.flatMap((prompt) =>
    answers.map((answer): Shape => ({ kind: "pair", needs: [prompt, answer], rank, context, joiner })),
  );
}

/**
 * Ids come first, since tokenizing a table keeps the columns that they came from. `text` comes after the usual pairs,
 * since it is then the pair written out, but before the rarer names, which may be no more than notes on a document.
 */
export const SHAPES: readonly Shape[] = [
  { kind: "ids", needs: ["input_ids"], rank: 0 },
  { kind: "chat", needs: ["messages"], rank: 1 },
  ...pairs(1, ["instruction"], ["output"], ["context", "input"], " "),
  ...pairs(1, ["input"], ["output"], ["context"], " "),
  ...pairs(1, ["prompt"], ["completion"], ["context"], ""),
  { kind: "text", needs: ["text"], rank: 2 },
  ...CHATS.map((name): Shape => ({ kind: "chat", needs: [name], rank: 3 })),
  ...pairs(3, ["instruction"], ANSWERS, ["context", "input", "question"], " "),
  ...pairs(3, ["prompt"], ANSWERS, ["context", "input"], ""),
  ...pairs(3, QUESTIONS, ANSWERS, ["context", "input"], " "),
  ...pairs(3, ["input", "inputs"], ANSWERS, ["context"], " "),
  // A preference pair whose prompt is the start of both its answers.
  { kind: "chat", needs: ["chosen"], rank: 4 },
];

/** The other parts that a column can play, each with the names under which it is looked for. */
export const PARTS = {
  system: ["system", "system_prompt", "system_message", "system_instruction"],
  history: ["history", "chat_history"],
  reasoning: ["reasoning", "reasoning_content", "thinking"],
  tools: ["tools", "functions"],
  documents: ["documents"],
  chat_template_kwargs: ["chat_template_kwargs"],
  enable_thinking: ["enable_thinking"],
  choices: ["choices", "options"],
  rejected: ["rejected"],
  label: ["label", "kto_tag"],
  weight: ["weight", "loss_weight", "sample_weight"],
  mask: ["mask", "loss_mask", "completion_mask", "assistant_mask", "assistant_masks", "label_mask", "loss_weights"],
  labels: ["labels"],
  attention_mask: ["attention_mask"],
  token_type_ids: ["token_type_ids"],
  position_ids: ["position_ids"],
  seq_lengths: ["seq_lengths"],
  decoder_input_ids: ["decoder_input_ids"],
  images: ["images", "image", "image_path", "image_paths"],
  videos: ["videos", "video"],
};

export type Part = keyof typeof PARTS;

export function columnsOf({ needs, context = [] }: Shape): string[] {
  return [...needs, ...context];
}

export function learntColumn({ needs }: Shape): string {
  return needs[needs.length - 1];
}

/** For a column that would change what is learnt, in a way that we cannot follow. */
export function refusal(cause: string, part: string, fix = ""): InputError {
  return new InputError(`${cause}. ${fix}${fix && " "}To train without it, add "${part}=" to data.columns.`);
}
