import { tokenData } from "../decoder/data.ts";
import type { FamilyData } from "../family.ts";
import type { BertConfig } from "./config.ts";

export const maskedData = { ...tokenData } as unknown as FamilyData<BertConfig>;
