import type { RecipeInput } from "../train/recipe/fields.ts";

export interface NamedRecipe {
  description: string;
  /** What `train` runs. */
  recipe: RecipeInput;
  /** NeMo's name for `full`. */
  upstream?: string;
  /** The complete recipe at the size that NeMo runs. It needs no files and no network. */
  full?: RecipeInput;
}

/** Gives a small recipe the full size of one of NeMo's. */
export function counterpart({
  upstream,
  full,
}: Required<NamedRecipe>): Pick<Required<NamedRecipe>, "upstream" | "full"> {
  return { upstream, full };
}
