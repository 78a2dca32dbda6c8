import type { HuggingFaceFormat } from "../family.ts";
import type { QwenVlConfig } from "./config.ts";

export const qwenVlFormat: HuggingFaceFormat<QwenVlConfig> = { readConfig: () => ({}), writeConfig: () => ({}) };
