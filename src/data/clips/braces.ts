import { InputError } from "../../errors.ts";

const GROUP = /\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}/;
const MAX_PATHS = 100_000;

export function hasBraces(path: string): boolean {
  return GROUP.test(path);
}

/** As a shell does: shard-{08..10}.tar is shard-08.tar, shard-09.tar and shard-10.tar, and {a,b} is a and b. */
export function expandBraces(pattern: string): string[] {
  let paths = [""];
  let rest = pattern;
  for (let group = GROUP.exec(rest); group; group = GROUP.exec(rest)) {
    const [whole, from, to, list] = group;
    const total = list ? list.split(",").length : Math.abs(Number(to) - Number(from)) + 1;
    if (!(total * paths.length <= MAX_PATHS)) {
      throw new InputError(`${pattern} names over ${MAX_PATHS} files. Narrow the range.`, "data.path");
    }
    const digits = [from, to].some((end) => /^0\d/.test(end)) ? Math.max(from.length, to.length) : 0;
    const lowest = Math.min(Number(from), Number(to));
    const choices = list?.split(",") ?? Array.from({ length: total }, (_, i) => `${lowest + i}`.padStart(digits, "0"));
    const before = rest.slice(0, group.index);
    paths = paths.flatMap((path) => choices.map((choice) => path + before + choice));
    rest = rest.slice(group.index + whole.length);
  }
  return [...new Set(paths)].map((path) => path + rest);
}
