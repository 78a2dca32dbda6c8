import { tokenData } from "../decoder/data.ts";
import type { FamilyData } from "../family.ts";
import type { T5Config } from "./config.ts";

export const pairData = { ...tokenData } as unknown as FamilyData<T5Config>;
