import type { HuggingFaceFormat } from "../family.ts";
import type { BertConfig } from "./config.ts";

export const bertFormat: HuggingFaceFormat<BertConfig> = { readConfig: () => ({}), writeConfig: () => ({}) };
