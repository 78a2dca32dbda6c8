import { expose } from "comlink";
import { listenForEnd, type Plan, plan } from "../../src/index.ts";
import type { PlanRequest } from "../plan/request.ts";
import { sendFieldsOfErrors } from "../shell/error-transfer.ts";

const api = {
  plan: ({ base, ...options }: PlanRequest): Promise<Plan> => plan(base, options),
};

export type PlanApi = typeof api;

listenForEnd();
sendFieldsOfErrors();
expose(api);
