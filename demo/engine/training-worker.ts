import { expose } from "comlink";
import { LiveRun } from "../runs/live-run.ts";
import { compareLayouts } from "../shard/measure.ts";

const api = Object.assign(new LiveRun(), { compareLayouts });

export type TrainingApi = typeof api;

expose(api);
