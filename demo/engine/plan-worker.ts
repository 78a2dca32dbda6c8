import { expose } from "comlink";
import { listenForEnd, type Plan, plan } from "../../src/index.ts";
import type { PlanRequest } from "../plan/request.ts";

const api = {
  plan: ({ base, ...options }: PlanRequest): Promise<Plan> => plan(base, options),
};

export type PlanApi = typeof api;

listenForEnd();
expose(api);
