import type { HuggingFaceFormat } from "../family.ts";
import type { T5Config } from "./config.ts";

export const t5Format: HuggingFaceFormat<T5Config> = { readConfig: () => ({}), writeConfig: () => ({}) };
