import type { VNode } from "preact";
import type { Bench, Phase } from "./bench.ts";
import { readSettings, SUITES, writeSettings } from "./settings.ts";

/** A screen reader announces every change to this line, so the running commentary has its own. */
const STATUS: Record<Phase, string> = {
  idle: "Ready.",
  measuring: "Measuring…",
  tuning: "Tuning…",
  stopped: "Stopped.",
  finished: "Finished.",
  failed: "Failed.",
};

export function Controls({ bench }: { bench: Bench }): VNode {
  const isBusy = bench.isBusy.value;
  const measure = (event: Event): void => {
    event.preventDefault();
    bench.measure(readSettings());
  };
  return (
    <form class="panel" aria-label="Run" onSubmit={measure} onInput={(event) => writeSettings(event.currentTarget)}>
      <Fields />
      <div class="controls">
        <button type="submit" aria-disabled={isBusy}>
          Run
        </button>
        <button type="button" aria-disabled={isBusy} onClick={() => bench.tune(readSettings())}>
          Tune
        </button>
        <button type="button" aria-disabled={!isBusy} onClick={() => bench.stop()}>
          Stop
        </button>
        <p role="status">{STATUS[bench.phase.value]}</p>
      </div>
      {isBusy ? (
        <p class="note activity">{bench.progress}</p>
      ) : (
        <p class="note">
          Tune times each kernel's variants and keeps the fastest for training in this browser. For steady figures, keep
          this tab in front.
        </p>
      )}
    </form>
  );
}

function Fields(): VNode {
  const { suites, quick, filter } = readSettings();
  return (
    <div class="controls">
      <select name="suite" aria-label="Suite">
        <option value="">A little of each suite</option>
        {SUITES.map((suite) => (
          <option key={suite} value={suite} selected={suites?.includes(suite)}>
            The {suite} suite
          </option>
        ))}
      </select>
      <input type="text" name="filter" aria-label="Filter" placeholder="Filter, such as matmul" defaultValue={filter} />
      <label>
        <input type="checkbox" name="quick" defaultChecked={quick} /> Quick
      </label>
    </div>
  );
}
