import { continuePrompt, type Write } from "../writing.ts";
import type { BertConfig } from "./config.ts";

export const fillMasks: Write<BertConfig> = continuePrompt;
