import { edm } from "./edm.ts";
import { cleanFlow, velocityFlow } from "./flow.ts";
import type { Objective } from "./objective.ts";

const OBJECTIVES = { edm, flow: velocityFlow, "flow-clean": cleanFlow };

export type ObjectiveName = keyof typeof OBJECTIVES;

export function objectiveOf({ objective = "edm" }: { objective?: ObjectiveName }): Objective {
  return OBJECTIVES[objective];
}
