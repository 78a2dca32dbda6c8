// How near autoconfig's first pick on this adapter is to the best that running every candidate finds. Run it on an
// idle machine; it takes about eight minutes. Name recipes to try others, and any flags after them go to `autoconfig`:
//   deno run -A bench/planner/first-pick.ts [RECIPE ...] [--steps N]
import { fileURLToPath } from "node:url";
import { describeChoice } from "../../src/planner/autoconfig/choices.ts";
import type { Result, SearchOutcome } from "../../src/planner/autoconfig/report.ts";
import { table } from "../../src/util/format.ts";

const MAIN = fileURLToPath(new URL("../../src/cli/main.ts", import.meta.url));
const RECIPES = ["mini-llama", "mini-mixtral", "mini-dit"];
/** The methods stay fixed, or there would be five times as many candidates to run. */
const METHODS = ["parallel.sp=false", "parallel.shard=none", "parallel.schedule=1f1b", "trainer.recompute=false"];
const AIM = 1.1;

async function runAll(recipe: string, flags: readonly string[]): Promise<SearchOutcome> {
  const out = await Deno.makeTempDir({ prefix: "first-pick-" });
  const search = [
    "autoconfig",
    recipe,
    ...METHODS,
    "--devices",
    "2",
    "--top",
    "all",
    "--steps",
    "5",
    "--out",
    out,
    "--json",
  ];
  try {
    const args = ["run", "-A", MAIN, ...search, ...flags];
    const { success, stdout } = await new Deno.Command(Deno.execPath(), { args, stderr: "inherit" }).output();
    if (!success) throw new Error(`autoconfig failed for ${recipe}.`);
    return JSON.parse(new TextDecoder().decode(stdout));
  } finally {
    await Deno.remove(out, { recursive: true });
  }
}

const timeOf = (result?: Result): number => result?.measured?.stepMs ?? Number.POSITIVE_INFINITY;
const firstFlag = [...Deno.args, "--"].findIndex((word) => word.startsWith("--"));
const rows = [["recipe", "run", "failed", "first pick", "ms", "best", "ms", "first / best"]];
for (const recipe of firstFlag > 0 ? Deno.args.slice(0, firstFlag) : RECIPES) {
  const { candidates, failed } = await runAll(recipe, Deno.args.slice(firstFlag));
  const [first, best] = [candidates.find(({ predictedRank }) => predictedRank === 1), candidates[0]];
  const ratio = timeOf(first) / timeOf(best);
  rows.push([
    recipe,
    String(candidates.filter(({ measured }) => measured).length),
    String(failed.length),
    ...[first, best].flatMap((result) => [
      result ? describeChoice(result.choice) : "failed",
      timeOf(result).toFixed(1),
    ]),
    ratio.toFixed(3),
  ]);
  if (!(ratio <= AIM)) Deno.exitCode = 1;
}
console.log(table(rows));
