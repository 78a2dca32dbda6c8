/** What the kernels that sum along a row share: how many invocations take a row, and how they combine their sums. */
import { ceilDiv, type Grid, LOOP_BUDGET, oneThreadEach, oneWorkgroupEach } from "./kernel.ts";
import { type Tuning, variantNamed } from "./tuning.ts";

export interface RowVariant {
  name: string;
  team: number;
}

export const ROW_LADDER: readonly RowVariant[] = [
  { name: "thread", team: 1 },
  { name: "tree-32", team: 32 },
  { name: "tree-128", team: 128 },
  { name: "tree-256", team: 256 },
];

/** One task a row, for rows that take `items` loop passes each. */
export function rowGrid(tuning: Tuning, rows: number, items: number): Grid {
  const wanted = variantNamed(ROW_LADDER, tuning.pinned?.rows ?? defaultVariant(tuning, items)).team;
  const fits = ({ team }: RowVariant): boolean => team >= wanted && ceilDiv(items, team) <= LOOP_BUDGET;
  const team = ROW_LADDER.find(fits)?.team;
  if (team === undefined) throw new Error(`A row of ${items} quads is too long to sum.`);
  return team === 1 ? oneThreadEach(rows) : oneWorkgroupEach(rows, team);
}

function defaultVariant({ adapterClass }: Tuning, items: number): string {
  if (adapterClass === "software") return "thread"; // A barrier there costs more than a whole row.
  return items <= 32 ? "tree-32" : items < 1024 ? "tree-128" : "tree-256";
}

/** The loop header in which a team's invocations take a row's items in turn. */
export function eachOf(item: string, count: string): string {
  return `for (var ${item} = lane; ${item} < ${count}; ${item} += TEAM)`;
}

const COMBINE = { sum: "left + right", max: "max(left, right)" };

/** Defines `team_sum` or `team_max`, which gives every invocation the result over its team. */
export function teamReduction({ team }: Grid, kind: "sum" | "max", type: "f32" | "vec4f" = "f32"): string {
  if (team === 1) return `fn team_${kind}(value: ${type}) -> ${type} { return value; }`;
  return /* wgsl */ `
    var<workgroup> ${kind}_tree: array<${type}, TEAM>;

    fn team_${kind}(value: ${type}) -> ${type} {
      workgroupBarrier(); // The last call's result may still be being read.
      ${kind}_tree[lane] = value;
      for (var half = TEAM / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if (lane < half) {
          let left = ${kind}_tree[lane];
          let right = ${kind}_tree[lane + half];
          ${kind}_tree[lane] = ${COMBINE[kind]};
        }
      }
      workgroupBarrier();
      return ${kind}_tree[0];
    }`;
}
