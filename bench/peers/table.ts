import type { Comparison, Entrant } from "./compare.ts";
import { type Race, ROUNDS } from "./race.ts";

export function markdown(runtime: string, { adapter, smoke, waitMs, entrants, races }: Comparison): string {
  const header = ["Task", "Our runs per wait", ...entrants.map(({ name }) => name), "Fastest peer ÷ Shardlab"];
  const rows = races.map((race) => [
    race.title,
    String(race.timings[0].repetitions),
    ...entrants.map(({ name }) => fastest(race, name)),
    race.ratio ? `**${race.ratio.toFixed(1)}×**` : "–",
  ]);
  const notes = entrants
    .filter(({ role }) => role !== "ours")
    .map((entrant) => [entrant.name, entrant.version ?? "–", notesOn(entrant, races)]);
  return [
    `${adapter.name}${adapter.class === "software" ? " (a software adapter, not a GPU)" : ""}, in ${runtime}.`,
    ...(smoke ? ["These are smoke-test sizes, so the times mean nothing."] : []),
    `Milliseconds a run, median of ${ROUNDS} rounds. Each round includes one wait, of ${waitMs.toFixed(1)} ms when idle.`,
    "Shardlab's steps include the optimizer; the others' end at the gradient.",
    "",
    table(header, rows),
    "",
    table(["Library", "Version", "Notes"], notes),
  ].join("\n");
}

function fastest({ timings }: Race, name: string): string {
  const forms = timings.filter(({ contender }) => contender === name).sort((a, b) => a.medianMs - b.medianMs);
  if (forms.length === 0) return "–";
  const [{ medianMs, form }] = forms;
  const time = medianMs < 100 ? medianMs.toPrecision(3) : medianMs.toFixed(0);
  return forms.length > 1 ? `${time} (${form})` : time;
}

function notesOn({ name, role, caveat, failure }: Entrant, races: readonly Race[]): string {
  if (failure) return `Could not start: ${failure}`;
  const absences = races.flatMap((race) => race.absences).filter(({ contender }) => contender === name);
  return [
    ...(role === "reference" ? ["a reference, left out of the ratio"] : []),
    ...(caveat ? [caveat] : []),
    ...new Set(absences.map(({ reason }) => reason)),
  ].join("; ");
}

function table(header: readonly string[], rows: readonly string[][]): string {
  const line = (cells: readonly string[]) => `| ${cells.map((cell) => cell.replace(/[\s|]+/g, " ")).join(" | ")} |`;
  return [header, header.map(() => "---"), ...rows].map(line).join("\n");
}
