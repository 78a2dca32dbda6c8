import type { VNode } from "preact";
import type { Problem } from "../run/problem.ts";

export function Notice({ problem }: { problem: Problem }): VNode {
  return (
    <section class="panel notice" role="alert">
      <h2>{problem.title}</h2>
      {problem.cause && <p class="cause">{problem.cause}</p>}
      <p>{problem.advice}</p>
    </section>
  );
}
