import { continuePrompt, type Write } from "../writing.ts";
import type { T5Config } from "./config.ts";

export const answerSource: Write<T5Config> = continuePrompt;
