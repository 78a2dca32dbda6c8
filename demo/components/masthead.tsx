import type { VNode } from "preact";

const PAGES = { Train: "./index.html", Benchmark: "./bench.html" };

export function Masthead({ current }: { current: keyof typeof PAGES }): VNode {
  return (
    <div class="heading">
      <p class="brand">Shardlab</p>
      <nav>
        {Object.entries(PAGES).map(([name, href]) => (
          <a key={name} href={href} aria-current={name === current ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
    </div>
  );
}
