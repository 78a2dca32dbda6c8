export interface Character {
  text: string;
  /** Of the tokens that spell it. */
  positions: number[];
}

/** "é" is two bytes, and an inspection gives its text to the second. This puts them together again. */
export function charactersOf(tokens: readonly string[]): Character[] {
  const characters: Character[] = [];
  let positions: number[] = [];
  for (const [at, text] of tokens.entries()) {
    positions.push(at);
    if (text === "") continue;
    characters.push({ text, positions });
    positions = [];
  }
  return characters;
}
