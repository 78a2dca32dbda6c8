import { useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";

interface PanelProps {
  title: string;
  /** Beside the title. */
  tools?: ComponentChildren;
  /** How to read what it shows. */
  note?: ComponentChildren;
  children?: ComponentChildren;
}

export function Panel({ title, tools, note, children }: PanelProps): VNode {
  return (
    <section class="panel" aria-label={title}>
      <div class="heading">
        <h2>{title}</h2>
        {tools}
      </div>
      {children}
      {note && <p class="note">{note}</p>}
    </section>
  );
}

/** Where a result will be. */
export function Pending({ children }: { children: ComponentChildren }): VNode {
  return <p class="pending">{children}</p>;
}

/** Each entry is a colour of theme.css, and what it means. */
export function Legend({ entries }: { entries: Record<string, string> }): VNode {
  return (
    <ul class="legend">
      {Object.entries(entries).map(([colour, meaning]) => (
        <li key={colour}>
          <i class="swatch" style={{ background: `var(--${colour})` }} />
          {meaning}
        </li>
      ))}
    </ul>
  );
}

/** For what may be wider or longer than the page. The keyboard can scroll it. */
export function Scroller({ label, children }: { label: string; children: ComponentChildren }): VNode {
  const region = useRef<HTMLElement>(null);
  const isCutOff = useSignal(false);
  // A phone shows no scroll bar, so a figure that is cut off would look whole.
  useEffect(() => {
    const element = region.current;
    if (!element) return;
    const observer = new ResizeObserver(() => {
      isCutOff.value = element.scrollWidth > element.clientWidth;
    });
    for (const watched of [element, ...element.children]) observer.observe(watched);
    return () => observer.disconnect();
  }, []);
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a region that scrolls has to take the focus. */}
      <section class="scroller" tabIndex={0} aria-label={label} ref={region}>
        {children}
      </section>
      {isCutOff.value && <p class="note more" aria-hidden="true" />}
    </>
  );
}

export function Table({ label, headings, rows }: { label: string; headings: string[]; rows: string[][] }): VNode {
  const kindOf = (column: number): string | undefined =>
    /^[\d–]/.test(rows[0]?.[column] ?? "") && column > 0 ? "number" : undefined;
  return (
    <Scroller label={label}>
      <table>
        <thead>
          <tr>
            {headings.map((heading, column) => (
              <th key={heading} scope="col" class={kindOf(column)}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {row.map((cell, column) => (
                <td key={headings[column]} class={kindOf(column)}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Scroller>
  );
}
