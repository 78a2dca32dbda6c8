/** The course: its contents, a chapter, or a doc or a source file that a chapter links to. */
import { chapters, pages } from "virtual:course";
import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Notice } from "../components/notice.tsx";
import { page } from "../experiment/address.ts";
import { LessonCards } from "../lessons/view.tsx";
import { messageOf } from "../shell/problem.ts";
import { ExperimentPanel } from "./experiment-panel.tsx";
import { linkToPage } from "./link.ts";
import { usePlace } from "./place.ts";
import { isDone, setDone } from "./progress.ts";
import "./course.css";

export function Course(): VNode {
  const [name, anchor] = (page.value ?? "").split("#");
  return <Page key={name} name={name} anchor={anchor} />;
}

function Page({ name, anchor }: { name: string; anchor?: string }): VNode {
  const loaded = useSignal<{ parts?: string[]; fault?: string }>({});
  const article = useRef<HTMLElement>(null);
  const { parts, fault } = loaded.value;
  const index = chapters.findIndex((chapter) => chapter.name === name);

  useEffect(() => {
    const load = pages.get(name) ?? (() => Promise.reject(new Error(`The course has no page "${name}".`)));
    load().then(
      (module) => {
        loaded.value = { parts: module.default };
      },
      (error) => {
        loaded.value = { fault: messageOf(error) };
      },
    );
  }, []);

  usePlace(article, parts !== undefined, anchor);
  // The contents are the Markdown's own list, so the chapters that are done get their ticks here.
  useLayoutEffect(() => {
    if (name !== "") return;
    for (const chapter of chapters) {
      const link = article.current?.querySelector(`li a[href="${linkToPage(chapter.name)}"]`);
      link?.classList.toggle("done", isDone(chapter.name));
    }
  }, [parts]);

  return (
    <article class="course" ref={article}>
      {name === "" ? (
        <Resume />
      ) : (
        <p class="topic">
          <a href={linkToPage()}>The course</a>
          {index >= 0 && ` · Chapter ${index + 1} of ${chapters.length}`}
        </p>
      )}
      {fault && <Notice problem={{ title: "This page could not be loaded", cause: fault }} />}
      {parts && <Prose html={parts[0]} />}
      {parts && index >= 0 && (
        <>
          <ExperimentPanel chapter={name} />
          <Prose html={parts[1]} />
          <LessonCards chapter={name} />
          <Turn index={index} />
        </>
      )}
    </article>
  );
}

function Prose({ html }: { html: string }): VNode {
  // The HTML was made from the repository's own files, when the lab was built. No user's text is in it.
  return <div class="prose" dangerouslySetInnerHTML={{ __html: html }} />;
}

function Resume(): VNode {
  const left = chapters.filter(({ name }) => !isDone(name));
  const done = chapters.length - left.length;
  return (
    <div class="row">
      {left.length > 0 && (
        <a class="button primary" href={linkToPage(left[0].name)}>
          {done === 0 ? "Start the course" : `Go on: ${left[0].title}`}
        </a>
      )}
      <p class="note">
        {done} of {chapters.length} chapters done
      </p>
    </div>
  );
}

function Turn({ index }: { index: number }): VNode {
  const [previous, { name }, next] = [chapters[index - 1], chapters[index], chapters[index + 1]];
  return (
    <footer class="row turn">
      <label>
        <input type="checkbox" checked={isDone(name)} onChange={() => setDone(name, !isDone(name))} /> I have done this
        chapter
      </label>
      {previous && (
        <a class="button" href={linkToPage(previous.name)}>
          Previous
        </a>
      )}
      <a class="button primary" href={linkToPage(next?.name)}>
        {next ? `Next: ${next.title}` : "Back to the contents"}
      </a>
    </footer>
  );
}
