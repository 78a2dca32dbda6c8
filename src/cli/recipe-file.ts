import { isNode, LineCounter, parseDocument } from "yaml";
import { InputError, messageOf, withContext } from "../errors.ts";
import { readText } from "../io/text.ts";
import type { RecipeInput } from "../train/recipe-fields.ts";
import { flatten } from "../train/recipe-merge.ts";
import { store } from "./host.ts";

export interface GivenRecipe {
  recipe: RecipeInput;
  /** The size that NeMo runs, if this is a built-in recipe that has one. */
  full?: RecipeInput;
  /** Such as "mine.yaml, line 3", if the field is written in a file. */
  placeOf?(field: string): string | undefined;
}

/** JSON is YAML too. */
export async function readRecipeFile(path: string): Promise<GivenRecipe> {
  const lineCounter = new LineCounter();
  const document = parseDocument(await readText(store, path), { lineCounter });
  const recipe = withContext(path, (): RecipeInput => {
    try {
      if (document.errors.length > 0) throw document.errors[0];
      const value = document.toJS();
      flatten(value); // Refuses what is not a recipe at all.
      return value;
    } catch (error) {
      throw new InputError(messageOf(error).split("\n")[0].replace(/:$/, "."));
    }
  });
  return {
    recipe,
    placeOf(field) {
      const node = document.getIn(field.split("."), true) ?? document.get(field, true);
      return isNode(node) && node.range ? `${path}, line ${lineCounter.linePos(node.range[0]).line}` : undefined;
    },
  };
}
