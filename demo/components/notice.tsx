import type { VNode } from "preact";
import type { Problem } from "../shell/problem.ts";

export function Notice({ problem }: { problem?: Problem }): VNode | null {
  if (!problem) return null;
  return (
    <div class="notice" role="alert">
      <h2>{problem.title}</h2>
      {problem.cause && <p class="cause">{problem.cause}</p>}
      {problem.advice && <p>{problem.advice}</p>}
    </div>
  );
}
