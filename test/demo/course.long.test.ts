import { test } from "vitest";
import { EXPERIMENTS } from "../../demo/course/experiments/by-chapter.ts";
import { checkClaims } from "./course-claims.ts";

test.each(Object.keys(EXPERIMENTS))("the experiment on %s shows what its chapter says", (chapter) =>
  checkClaims(chapter, true),
);
