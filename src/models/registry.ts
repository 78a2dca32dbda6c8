import { didYouMean, InputError } from "../errors.ts";
import { dit } from "./dit/dit.ts";
import type { CommonConfig, Family } from "./family.ts";
import { llama } from "./llama.ts";
import { mixtral } from "./mixtral.ts";

/** By `model.type`. */
export const FAMILIES: ReadonlyMap<string, Family> = new Map(
  // The trainer only hands a family its own config and batch back, so it can forget their types.
  Object.entries({ llama, mixtral, dit }) as [string, Family][],
);

export function familyOf(type: unknown): Family {
  return lookUp(FAMILIES, type);
}

/** The `model.type` and the family that read a config.json with this "model_type". */
export function familyOfHuggingFace(modelType: unknown): [type: string, family: Family] {
  const readers = [...FAMILIES].flatMap((entry) => {
    const [type, { huggingFace }] = entry;
    return (huggingFace.modelTypes ?? [type]).map((name) => [name, entry] as const);
  });
  return lookUp(new Map(readers), modelType);
}

function lookUp<Entry>(table: ReadonlyMap<string, Entry>, type: unknown): Entry {
  const name = typeof type === "string" ? type : String(JSON.stringify(type));
  const entry = table.get(name);
  if (entry) return entry;
  throw new InputError(
    `The model type "${name}" is not implemented. ${didYouMean(name, [...table.keys()])}`,
    "model.type",
  );
}

export function isDiffusion({ type }: CommonConfig): boolean {
  return familyOf(type).draw !== undefined;
}
