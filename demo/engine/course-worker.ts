import { expose } from "comlink";
import { listenForEnd } from "../../src/index.ts";
import { EXPERIMENTS } from "../course/experiments/by-chapter.ts";
import type { Finding } from "../course/experiments/finding.ts";
import { Probe } from "../course/experiments/probe.ts";

const api = {
  async run(chapter: string, hasGpu: boolean, onFinding: (finding: Finding) => void): Promise<void> {
    for await (const finding of EXPERIMENTS[chapter](new Probe(hasGpu))) await onFinding(finding);
  },
};

export type CourseApi = typeof api;

listenForEnd();
expose(api);
