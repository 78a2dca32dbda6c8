/** A problem is shown beside the control that caused it, if that is on the page, and is brought into view. */
import { signal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Problem } from "../shell/problem.ts";

/** The key of each control on the page that has a `FieldNotice`. */
const places = signal<readonly string[]>([]);
/** The problems that a `Notice` has passed on to one of those. */
const passedOn = signal<readonly Problem[]>([]);

export function Notice({ problem }: { problem?: Problem }): VNode | null {
  const hasPlace = problem?.field !== undefined && places.value.includes(problem.field);
  useLayoutEffect(() => {
    if (!problem || !hasPlace) return;
    passedOn.value = [...passedOn.value, problem];
    return () => {
      passedOn.value = passedOn.value.filter((other) => other !== problem);
    };
  }, [hasPlace, JSON.stringify(problem)]);
  return problem && !hasPlace ? <Alert problem={problem} /> : null;
}

/** Follows a control, and shows any problem whose `field` is that control's key. */
export function FieldNotice({ name }: { name: string }): VNode | null {
  useLayoutEffect(() => {
    places.value = [...places.value, name];
    return () => {
      places.value = places.value.toSpliced(places.value.indexOf(name), 1);
    };
  }, [name]);
  const problem = passedOn.value.findLast(({ field }) => field === name);
  return problem ? <Alert problem={problem} isBeside /> : null;
}

function Alert({ problem: { title, cause, advice }, isBeside }: { problem: Problem; isBeside?: boolean }): VNode {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    // On a phone the settings may be folded away.
    const fold = box.current?.closest("details");
    if (fold) fold.open = true;
    box.current?.scrollIntoView({ block: "nearest" });
  }, [title, cause]);
  return (
    <div ref={box} class={isBeside ? "notice beside" : "notice"} role="alert">
      <h2>{title}</h2>
      {cause && <p class="cause">{cause}</p>}
      {advice && <p>{advice}</p>}
    </div>
  );
}
