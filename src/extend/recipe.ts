import { LARGE_RECIPES } from "../recipes/large-models.ts";
import { type NamedRecipe, recipes } from "../recipes/recipes.ts";
import type { RecipeInput } from "../train/recipe/fields.ts";
import { flatten } from "../train/recipe/merge.ts";
import { A_TEXT, checkDefinition } from "./definition.ts";

export interface RecipeDefinition {
  name: string;
  description: string;
  recipe: RecipeInput;
}

/** A plugin may have had one of these names before Shardlab did, so its recipe takes the place of ours. */
const replaceable = new Set([
  ...["shakespeare-speedrun", "llama-shakespeare-gpu", "mini-deepseek", "mini-flow", "mini-flow-video"],
  ...Object.keys(LARGE_RECIPES),
]);

/** Names a recipe for `train`, `plan` and `recipes`, and gives it back for the library. */
export function defineRecipe(definition: RecipeDefinition): RecipeInput {
  const all: Record<string, NamedRecipe> = recipes;
  const taken = Object.entries(all).flatMap(([name, { upstream = name }]) =>
    replaceable.has(name) ? [] : [name, upstream],
  );
  checkDefinition("recipe", definition, taken, {
    description: A_TEXT,
    recipe: ['an object with sections such as "model" and "data"', (value) => value instanceof Object],
  });
  const { name, ...named } = definition;
  flatten(named.recipe); // Refuses what is not a recipe at all.
  all[name] = named;
  replaceable.delete(name);
  return named.recipe;
}
