import { continuePrompt, type Write } from "../writing.ts";
import type { QwenVlConfig } from "./config.ts";

export const answerAboutImages: Write<QwenVlConfig> = continuePrompt;
