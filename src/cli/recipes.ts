/** Recipes as the command line gives them: a name or a file, and then key=value changes. */
import type { Command } from "commander";
import { parse, YAMLError } from "yaml";
import { didYouMean, InputError, withContext } from "../errors.ts";
import { readText } from "../io/text.ts";
import { type NamedRecipe, recipes } from "../recipes/recipes.ts";
import { checkFieldNames } from "../train/recipe.ts";
import type { Overrides, RecipeInput } from "../train/recipe-fields.ts";
import { absolutePath, store } from "./host.ts";
import { printResult, table } from "./output.ts";

const NAMED = new Map<string, NamedRecipe>(Object.entries(recipes));

export function addRecipesCommand(program: Command): void {
  program
    .command("recipes")
    .description("list the built-in recipes")
    .action((_options, command: Command) => {
      const all = [...NAMED].map(([name, named]) => ({ name, ...named }));
      printResult(command, all, table(all.map(({ name, description }) => [name, description])));
    });
}

export function isOverride(word: string): boolean {
  return /^[\w.-]*=/.test(word) && !/^[^.]*=.*\.(json|ya?ml)$/i.test(word);
}

export function parseOverrides(words: readonly string[]): Overrides {
  const entries = words.map((word) => {
    const at = word.indexOf("=");
    if (at <= 0) throw new InputError(`"${word}" is not of the form key=value, such as trainer.steps=100.`);
    const key = word.slice(0, at);
    return [key, anchored(key, word.slice(at + 1))];
  });
  return Object.fromEntries(entries);
}

export async function readRecipe(nameOrPath: string): Promise<RecipeInput> {
  const named = NAMED.get(nameOrPath);
  if (named) return named.recipe;
  if (!/[./\\]/.test(nameOrPath) && !(await store.stat(nameOrPath))) {
    throw new InputError(`There is no recipe "${nameOrPath}". ${didYouMean(nameOrPath, [...NAMED.keys()])}`);
  }
  const text = await readText(store, nameOrPath);
  const recipe = withContext(nameOrPath, () => parseRecipe(text));
  if (recipe.data?.path) recipe.data.path = anchored("data.path", recipe.data.path);
  if (recipe.model?.from) recipe.model.from = anchored("model.from", recipe.model.from);
  return recipe;
}

/** JSON is YAML too. */
function parseRecipe(text: string): RecipeInput {
  try {
    const recipe: unknown = parse(text, { logLevel: "error" });
    if (typeof recipe !== "object" || recipe === null || Array.isArray(recipe)) {
      throw new InputError('This is not a recipe. It should hold sections such as "model" and "data".');
    }
    checkFieldNames(recipe);
    return recipe;
  } catch (error) {
    if (error instanceof YAMLError) throw new InputError(`${error.message.split("\n")[0].replace(/:$/, "")}.`);
    throw error;
  }
}

/** A run records absolute paths, so that it can be resumed and evaluated from any folder. */
function anchored(key: string, value: unknown): unknown {
  const isPath = (key === "data.path" || key === "model.from") && typeof value === "string" && value !== "";
  return isPath && !/^(builtin:|hf:\/\/)/.test(value) ? absolutePath(value) : value;
}
