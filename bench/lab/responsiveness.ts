// How soon the lab answers a click, how long it ever blocks, and what twenty resets leave behind. Run it on an idle machine:
//   deno run -A bench/lab/responsiveness.ts
import { execFileSync } from "node:child_process";
import type { Page } from "puppeteer-core";
import { launchBrowser, servePage } from "../../test/support/browser.ts";

const WATCH_MS = 40_000;
const RESETS = 20;

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

async function trainToFirstPoint(page: Page): Promise<number> {
  const started = performance.now();
  await page.click(".transport .primary");
  await page.waitForSelector('.plot[aria-label^="Loss went"]', { timeout: 120_000 });
  return performance.now() - started;
}

/** On a software adapter, GPU buffers are the resident memory of the browser's GPU process. */
function gpuProcessMebibytes(): number {
  const processes = execFileSync("ps", ["-eo", "rss,args"], { encoding: "utf8" }).split("\n");
  return Math.round(Number.parseInt(processes.find((line) => line.includes("--type=gpu-process")) ?? "", 10) / 1024);
}

const site = await servePage("demo/index.html");
const browser = await launchBrowser();
try {
  const page = await browser.newPage();
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(site.url, { waitUntil: "networkidle0" });
  // Browsers report every task of over 50 ms.
  await page.evaluate(`globalThis.longTasks = [];
    new PerformanceObserver((list) => longTasks.push(...list.getEntries().map(({ duration }) => duration)))
      .observe({ type: "longtask" });`);
  console.log(`First point, with no kernel compiled: ${((await trainToFirstPoint(page)) / 1000).toFixed(1)} s`);
  await sleep(WATCH_MS);
  console.log(`Then, after ${WATCH_MS / 1000} s: step ${await page.$eval(".facts dd", (node) => node.textContent)}`);
  const longTasks = (await page.evaluate("longTasks")) as number[];
  console.log(`Tasks of over 50 ms, from the click to ${WATCH_MS / 1000} s later: ${longTasks.join(", ") || "none"}`);

  const memory: number[] = [];
  for (let round = 0; round <= RESETS; round++) {
    if (round > 0) await trainToFirstPoint(page);
    await page.click("::-p-text(Reset)");
    await sleep(round % 5 === 0 ? 3000 : 100);
    if (round % 5 === 0) memory.push(gpuProcessMebibytes());
  }
  console.log(`After ${RESETS} more starts and resets: ${page.workers().length} workers.`);
  console.log(`The GPU process after every fifth: ${memory.join(", ")} MiB`);
} finally {
  await Promise.all([browser.close(), site.close()]);
}
