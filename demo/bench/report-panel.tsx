import type { VNode } from "preact";
import type { Measured } from "./worker.ts";

export function ReportPanel({ report, html }: Measured): VNode {
  return (
    <>
      <p class="downloads">
        <Download name="shardlab-bench.html" type="text/html" text={html} label="Download HTML" />
        <Download
          name="shardlab-bench.json"
          type="application/json"
          text={JSON.stringify(report, null, 2)}
          label="Download JSON"
        />
      </p>
      {/* The frame may run no script. It shares our origin only so that `fit` can measure it. */}
      <iframe
        key={report.date}
        title="Benchmark report"
        sandbox="allow-same-origin"
        srcdoc={html}
        onLoad={(event) => fit(event.currentTarget)}
      />
    </>
  );
}

function Download({ name, type, text, label }: Record<"name" | "type" | "text" | "label", string>): VNode {
  return (
    <a download={name} href={`data:${type};charset=utf-8,${encodeURIComponent(text)}`}>
      {label}
    </a>
  );
}

/** Makes the report a part of the page, with no margins or scroll bar of its own. */
function fit(frame: HTMLIFrameElement): void {
  const body = frame.contentDocument?.body;
  if (!body) return;
  body.style.padding = "0";
  new ResizeObserver(() => {
    frame.style.height = `${Math.ceil(body.getBoundingClientRect().height)}px`;
  }).observe(body);
}
