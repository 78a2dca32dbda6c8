import { tokenData } from "../decoder/data.ts";
import type { FamilyData } from "../family.ts";
import type { QwenVlConfig } from "./config.ts";

export const imageChatData = { ...tokenData } as unknown as FamilyData<QwenVlConfig>;
