import type { RefObject } from "preact";
import { useEffect, useLayoutEffect } from "preact/hooks";

/**
 * A link within the lab loads no new document, so the browser sets neither the title, the focus nor the scroll. This sets
 * them once the page has loaded. The history entry keeps the reader's place, so that Back and a reload return to it.
 */
export function usePlace(article: RefObject<HTMLElement | null>, isLoaded: boolean, anchor?: string): void {
  useLayoutEffect(() => {
    const title = article.current?.querySelector("h1");
    document.title = `${title?.textContent ?? "Course"} · Shardlab`;
    if (!title) return;
    const section = anchor ? document.getElementById(anchor) : null;
    Object.assign(section ?? title, { tabIndex: -1 }).focus({ preventScroll: true });
    const place: number | undefined = history.state?.place;
    if (section && place === undefined) section.scrollIntoView();
    else scrollTo(0, place ?? 0);
  }, [isLoaded, anchor]);

  useEffect(() => {
    const keepPlace = (): void => history.replaceState({ ...history.state, place: scrollY }, "");
    const listening = new AbortController();
    for (const type of ["click", "beforeunload"]) addEventListener(type, keepPlace, { signal: listening.signal });
    return () => listening.abort();
  }, []);
}
