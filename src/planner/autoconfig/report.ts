/** A search's results, as a table for people and as CSV. */
import { byteSize, count, figure, percent, table } from "../../util/format.ts";
import { RANGE_CAVEAT } from "../accuracy.ts";
import { AXES, type Choice, type Dropped, describeChoice, METHODS, overridesOf, SIZES } from "./choices.ts";
import type { Candidate } from "./rank.ts";
import type { SuggestedSize } from "./size.ts";
import type { Measured } from "./trial.ts";

export interface Result extends Candidate {
  /** From 1. */
  predictedRank: number;
  measured?: Measured;
  failure?: string;
}

export interface SearchOutcome {
  recipe: string;
  hardware: string;
  devices: number;
  /** What all the candidates keep of the recipe, such as "schedule=gpipe overlap=true", unless that is the default. */
  methods?: string;
  /** On described hardware: the share of a device that was left free, and any share added to activations under ep. */
  margins?: { reserve: number; routing: number };
  out: string;
  interrupted: boolean;
  /** There is none if nothing fits, or if every trial failed. */
  winner?: Result;
  /** Why the winner is predicted to win, and what limits it. There is none if a trial overturned the prediction. */
  verdict?: string;
  /** The fastest first: by measurement where there is one, and then by prediction. */
  candidates: Result[];
  failed: Result[];
  dropped: Dropped[];
  /** How many valid meshes were not looked at. */
  unplanned: number;
  size?: { days: number; suggested?: SuggestedSize };
}

const typed = (overrides: object): string =>
  Object.entries(overrides)
    .map(([key, value]) => `${key}=${value}`)
    .join(" ");

/** `limit` is the most rows in each list. */
export function describeSearch(outcome: SearchOutcome, limit = Number.POSITIVE_INFINITY): string {
  const { recipe, hardware, devices, methods, margins, candidates, failed, dropped, unplanned, winner, verdict, size } =
    outcome;
  const more = (total: number): string => (total > limit ? `\n… and ${total - limit} more` : "");
  const causes = (title: string, list: readonly Dropped[]): string | false => {
    const lines = list.slice(0, limit).map(({ choice, cause }) => `  ${describeChoice(choice)}: ${cause}`);
    return list.length > 0 && `${title}:\n${lines.join("\n")}${more(list.length)}`;
  };
  const failures = failed.map(({ choice, failure = "" }) => ({ choice, cause: failure }));
  const parts = [
    `${recipe} on ${devices} × ${hardware}${methods ? `, with ${methods}` : ""}`,
    candidates.length > 0 && tableOf(candidates.slice(0, limit), margins !== undefined) + more(candidates.length),
    candidates.some(({ predicted }) => predicted.bubble > 0) &&
      "The bubble is the pipeline's idle time as a share of the working time, so it is a smaller share of the whole step.",
    margins && describeMargins(margins),
    causes("Failed", failures),
    causes("Dropped", dropped),
    unplanned > 0 && `${unplanned} more meshes, further from the best, were not planned. --exhaustive plans them all.`,
    winner &&
      `${outcome.interrupted ? "Best so far" : "Best"}, as ${winner.measured ? "measured" : "predicted"}: ` +
        typed(overridesOf(winner.choice)),
    winner?.predicted.stepMsRange &&
      `A step may take ${winner.predicted.stepMsRange.map(figure).join(" to ")} ms. ${RANGE_CAVEAT}`,
    verdict,
    size && describeSize(size.days, size.suggested),
  ];
  return parts.filter(Boolean).join("\n\n");
}

function describeMargins({ reserve, routing }: Required<SearchOutcome>["margins"]): string {
  const rule = `Memory is the expected figure. A layout fits if that leaves ${percent(reserve)} of a device in reserve.`;
  if (routing === 0) return rule;
  return `${rule} Under expert parallelism, ${percent(routing)} is first added to the activations for uneven routing.`;
}

function tableOf(results: readonly Result[], isExpected: boolean): string {
  const columns: [string, (result: Result) => string | undefined][] = [
    ...AXES.map((axis): [string, (result: Result) => string] => [axis, ({ choice }) => String(choice[axis])]),
    ["memory", ({ predicted }) => byteSize(isExpected ? predicted.expectedBytes : predicted.peakBytes)],
    ["bubble", ({ predicted }) => percent(predicted.bubble)],
    ["utilisation", ({ predicted }) => percent(predicted.utilisation)],
    ["days", ({ predicted: { days } }) => (days === undefined ? undefined : figure(days))],
    ["predicted ms", ({ predicted }) => figure(predicted.stepMs)],
    ["measured ms", ({ measured }) => measured && figure(measured.stepMs)],
  ];
  const shown = columns.filter(([, cell]) => results.some(cell));
  const rows = results.map((result) => shown.map(([, cell]) => cell(result) ?? ""));
  return table([shown.map(([title]) => title), ...rows], Array(shown.length).fill(true));
}

function describeSize(days: number, suggested?: SuggestedSize): string {
  if (!suggested)
    return `No model in these proportions trains within --days ${days}. Give it more days or fewer tokens.`;
  const { predicted, overrides } = suggested;
  return (
    `The largest model for --days ${days} has ${count(predicted.parameters)} parameters, and is predicted to take ` +
    `${figure(Number(predicted.days))} days. Memory may be what limits it. The results are for the model as given; for this one, add\n  ${typed(overrides)}`
  );
}

type Cell = string | number | boolean | undefined;

export function toCsv({ recipe, hardware, devices, candidates, failed, dropped }: SearchOutcome): string {
  const predictions = ["stepMs", "tokensPerSecond", "peakBytes", "bytesSent", "bubble", "utilisation", "days"] as const;
  const row = (status: string, choice: Choice, result?: Result, cause?: string): Cell[] => [
    ...[recipe, hardware, devices, status, ...SIZES.map((axis) => choice[axis])],
    ...[result?.predictedRank, ...predictions.map((name) => result?.predicted[name])],
    ...[result?.measured?.stepMs, result?.measured?.peakBytes, cause],
    ...[...METHODS.map((axis) => choice[axis]), result?.predicted.expectedBytes],
  ];
  const rows: Cell[][] = [
    [
      ...["recipe", "hardware", "devices", "status", ...SIZES],
      ...["predictedRank", ...predictions, "measuredStepMs", "measuredPeakBytes", "cause"],
      ...[...METHODS, "expectedBytes"],
    ],
    ...candidates.map((result) => row(result.measured ? "measured" : "predicted", result.choice, result)),
    ...failed.map((result) => row("failed", result.choice, result, result.failure)),
    ...dropped.map(({ choice, cause }) => row("dropped", choice, undefined, cause)),
  ];
  return rows.map((cells) => `${cells.map(csvCell).join(",")}\n`).join("");
}

function csvCell(cell: Cell): string {
  if (typeof cell !== "string") return String(cell ?? "");
  // A spreadsheet runs a cell that starts like a formula, even in quotes.
  const inert = /^(\s*[=+\-@]|[\t\r\n])/.test(cell) ? `'${cell}` : cell;
  return /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}
