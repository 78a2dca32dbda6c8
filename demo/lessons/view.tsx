import type { VNode } from "preact";
import { Button } from "../components/button.tsx";
import { linkToPage } from "../course/link.ts";
import { initialSettings, lesson, settingsOf, view } from "../experiment/address.ts";
import type { Settings } from "../experiment/control.ts";
import { writeLink } from "../experiment/link.ts";
import { LESSONS, type Lesson } from "./lessons.ts";

function linkOf({ id, view }: Lesson, settings: Settings): string {
  return writeLink({ view, settings, lesson: id });
}

/** The lessons of one chapter of the course. */
export function LessonCards({ chapter }: { chapter: string }): VNode | null {
  const own = LESSONS.filter((entry) => entry.chapter === chapter);
  if (own.length === 0) return null;
  return (
    <ol class="lessons" aria-label="Try it with your own settings">
      {own.map((entry) => (
        <li key={entry.id} class="panel">
          <p class="topic">Explore: {entry.topic}</p>
          <h2>{entry.question}</h2>
          <details>
            <summary>What to look for</summary>
            <p>{entry.lookFor}</p>
          </details>
          <a
            class="button"
            href={linkOf(entry, Object.values(entry.setups)[0])}
            aria-label={`Set it up: ${entry.topic}`}
          >
            Set it up
          </a>
        </li>
      ))}
    </ol>
  );
}

function leave(): void {
  lesson.value = undefined;
}

/** Stays above a view until the user leaves the lesson, or follows a link to another experiment. */
export function LessonBanner(): VNode | null {
  const current = LESSONS.find((entry) => entry.id === lesson.value && entry.view === view.value);
  if (!current) return null;
  const isSetUp = (setup: Settings): boolean =>
    Object.entries({ ...initialSettings(current.view), ...setup }).every(
      ([key, value]) => settingsOf(current.view)[key] === value,
    );
  return (
    <section class="banner" aria-label="Lesson">
      <div>
        <p class="topic">{current.topic}</p>
        <h2>{current.question}</h2>
        <div class="row">
          {Object.entries(current.setups).map(([label, setup]) => (
            <a key={label} class="button" href={linkOf(current, setup)} aria-current={isSetUp(setup)}>
              {label}
            </a>
          ))}
          <a href={linkToPage(current.chapter)}>Read the chapter</a>
          <Button kind="quiet" onPress={leave}>
            Leave the lesson
          </Button>
        </div>
      </div>
      <div>
        <p class="topic">
          {Object.keys(current.setups).length > 1 ? "Run each in turn, and look for" : "What to look for"}
        </p>
        <p>{current.lookFor}</p>
      </div>
    </section>
  );
}
