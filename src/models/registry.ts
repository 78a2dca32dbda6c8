import { didYouMean, InputError } from "../errors.ts";
import { dit } from "./dit/dit.ts";
import type { CommonConfig, Family } from "./family.ts";
import { llama } from "./llama.ts";
import { mixtral } from "./mixtral.ts";

/** By `model.type`, which is also transformers' `model_type`. */
export const FAMILIES: ReadonlyMap<string, Family> = new Map(
  // The trainer only hands a family its own config and batch back, so it can forget their types.
  Object.entries({ llama, mixtral, dit }) as [string, Family][],
);

export function familyOf(type: unknown): Family {
  const name = typeof type === "string" ? type : String(JSON.stringify(type));
  const family = FAMILIES.get(name);
  if (family) return family;
  const known = [...FAMILIES.keys()];
  throw new InputError(`The model type "${name}" is not implemented. ${didYouMean(name, known)}`, "model.type");
}

export function isDiffusion({ type }: CommonConfig): boolean {
  return familyOf(type).draw !== undefined;
}
