import { runTrials } from "../trials.ts";

Object.assign(globalThis, { runTrials });
