import type { Command } from "commander";
import { InputError } from "../../errors.ts";
import { belowOne, parseOptions, positive, real, whole } from "../../fields.ts";
import { countWorkers } from "../../parallel/layout.ts";
import { AXES, ascending, fieldOf, ownChoice, SIZES, type Space } from "../../planner/autoconfig/choices.ts";
import { plannerOn, RESERVE } from "../../planner/autoconfig/rank.ts";
import { describeSearch } from "../../planner/autoconfig/report.ts";
import { runSearch } from "../../planner/autoconfig/search.ts";
import { FILES } from "../../planner/autoconfig/search-folder.ts";
import { trialsOn } from "../../planner/autoconfig/trial.ts";
import { displayPath, hostOptions, newRunPath, store } from "../host.ts";
import { interruptSignal } from "../interrupt.ts";
import { note, printResult, warn } from "../output.ts";
import { addPlanningOptions, readPlanning } from "../planning.ts";

type Flags = Partial<
  Record<
    (typeof SIZES)[number] | "devices" | "memoryGb" | "reserve" | "steps" | "top" | "days" | "tokens" | "out",
    string
  >
> & {
  exhaustive?: boolean;
};

const MAX_DEVICES = 2 ** 20;
/** The terminal shows this many of each list, and the files have them all. */
const SHOWN_ROWS = 12;
const TOP = real("a whole number, or all", (value) => Number.isInteger(value) && value >= 0);

export function addAutoconfigCommand(program: Command): void {
  addPlanningOptions(program.command("autoconfig").description("search for the fastest layout that fits"))
    .option("--devices <n>", "how many workers to lay the run out on (default: as many as the recipe has)")
    .option("--memory-gb <g>", "GiB of memory on each device, or on this adapter (default: the hardware's)")
    .option("--reserve <share>", `the share of a described device's memory to leave free (default: ${RESERVE})`)
    .option("--tp <list>", "the tensor-parallel sizes to try, such as 1,2")
    .option("--pp <list>", "the pipeline depths to try")
    .option("--cp <list>", "the context-parallel sizes to try")
    .option("--ep <list>", "the expert-parallel sizes to try")
    .option("--virtual-stages <list>", "the counts of virtual stages to try")
    .option("--micro-batch <list>", "the micro-batches to try")
    .option("--exhaustive", "plan every candidate, which for a large model may take an hour")
    .option("--top <n>", "how many of the best to run on this adapter, or all (default: 3)")
    .option("--steps <n>", "how long to run each; the first step is not timed (default: 10)")
    .option("--days <d>", "with --tokens, suggest the largest model that trains in this time")
    .option("--out <dir>", "where the results go; a search that is there resumes (default: a new folder under runs/)")
    .action((_recipe, _overrides, flags: Flags, command: Command) => autoconfig(command, flags));
}

async function autoconfig(command: Command, flags: Flags): Promise<void> {
  const devices = numberOf("--devices", flags.devices, whole(1, MAX_DEVICES));
  const memoryGb = numberOf("--memory-gb", flags.memoryGb, positive);
  const reserve = numberOf("--reserve", flags.reserve, belowOne);
  const days = numberOf("--days", flags.days, positive);
  const steps = numberOf("--steps", flags.steps, whole(2)) ?? 10;
  const top = flags.top === "all" ? Number.POSITIVE_INFINITY : (numberOf("--top", flags.top, TOP) ?? 3);
  const listed = listsOf(flags);
  if (days !== undefined && flags.tokens === undefined) {
    throw new InputError("--days needs --tokens, the number of tokens to train on in that time, such as 1e9.");
  }

  const { options, ...given } = await readPlanning(command);
  const { name, draft, overrides } = given;
  const hardware = { ...given.hardware, memoryGb: memoryGb ?? given.hardware.memoryGb };
  // A field that is set on the command line is not searched.
  const set = AXES.filter((axis) => fieldOf(axis) in overrides);
  const own = ownChoice(draft);
  const [twice] = set.filter((axis) => axis in listed);
  if (twice) throw new InputError(`${fieldOf(twice)} is set, and also listed for the search. Keep one.`);
  if (!hardware.local && (flags.top ?? flags.steps))
    warn(["--top and --steps do nothing: only this adapter runs trials."]);
  if (hardware.local && reserve !== undefined) warn(["--reserve does nothing on this adapter. Lower --memory-gb."]);
  const only = { ...Object.fromEntries(set.map((axis) => [axis, [own[axis]]])), ...listed };
  const out = flags.out ?? (await newRunPath(name, "autoconfig-"));
  const space = {
    hardware,
    devices: devices ?? countWorkers(draft.parallel),
    only,
    reserve,
    exhaustive: flags.exhaustive,
  };
  const predict = plannerOn(hardware, options);
  const host = { store, out, predict, runTrial: trialsOn(hostOptions()), stopSignal: interruptSignal, onNote: note };
  const outcome = await runSearch({ ...given, ...space, top, steps, days }, host);

  printResult(command, outcome, describeSearch(outcome, Math.max(SHOWN_ROWS, hardware.local ? top : 0)));
  const folder = displayPath(out);
  note(`Wrote ${FILES.table}, ${FILES.csv}${outcome.winner ? ` and ${FILES.recipe}` : ""} in ${folder}.`);
  if (outcome.interrupted) return note(`Stopped. To go on, repeat the command with --out ${folder}.`);
  if (outcome.winner || outcome.size?.suggested) return;
  if (outcome.failed.length > 0) throw new Error(`Every trial failed. The first: ${outcome.failed[0].failure}`);
  throw new InputError(
    `No layout fits in ${hardware.memoryGb} GiB. Raise --memory-gb or --devices, or leave more fields to the search.`,
  );
}

function numberOf(flag: string, given: string | undefined, kind: typeof positive): number | undefined {
  return parseOptions({ [flag]: kind.optional() }, { [flag]: given })[flag];
}

function listsOf(flags: Flags): Space["only"] {
  const entries = SIZES.flatMap((axis) => {
    const flag = `--${axis.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`)}`;
    const values = flags[axis]?.split(",").map((value) => Number(numberOf(flag, value, whole(1, MAX_DEVICES))));
    return values ? [[axis, ascending(values)]] : [];
  });
  return Object.fromEntries(entries);
}
