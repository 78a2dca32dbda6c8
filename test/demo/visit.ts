// The production build, as a user meets it: on a plain static host, under a sub-path.

import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";
import type { Browser, Page, WebWorker } from "puppeteer-core";
import { expect, inject, onTestFinished } from "vitest";

/** See serve-lab.ts. */
export const LAB_URL: string = inject("labUrl");

export const PATIENCE = { timeout: 120_000, interval: 100 };

export const MARKUP = '<img src=x onerror="alert(1)">';

const AXE = await readFile(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

/** Keeps what the page would download, by name. */
function catchDownloads() {
  globalThis.downloads = {};
  HTMLAnchorElement.prototype.click = async function () {
    globalThis.downloads[this.download] = [...new Uint8Array(await (await fetch(this.href)).arrayBuffer())];
  };
}

export class Visit {
  /** A browser logs a refused request as an error, even if the page deals with it. */
  expectedError: RegExp | undefined;

  constructor(readonly page: Page) {}

  /** With storage of its own, after running `script`. A console error or an uncaught exception fails the test. */
  static async open(browser: Browser, url: string, script = ""): Promise<Visit> {
    const context = await browser.createBrowserContext();
    onTestFinished(() => context.close());
    return Visit.inTab(await context.newPage(), url, script);
  }

  /** The same, with whatever storage the tab has. */
  static async inTab(page: Page, url: string, script = ""): Promise<Visit> {
    const visit = new Visit(page);
    const errors: string[] = [];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(String(error)));
    onTestFinished(() => {
      expect(errors.filter((error) => !visit.expectedError?.test(error))).toEqual([]);
    });
    await page.setViewport({ width: 1280, height: 900 });
    await page.evaluateOnNewDocument(`(${catchDownloads})(); ${script}`);
    await page.goto(url);
    await page.waitForSelector(".workbench, .prose");
    return visit;
  }

  /** Of all the elements that match, or of the panel with that title. */
  text(selector: string): Promise<string> {
    // Every wait polls this. `$$eval` would make several round trips to the browser, where `evaluate` makes one.
    return this.page.evaluate(
      (query) => Array.from(document.querySelectorAll(query), (node) => node.textContent).join(" | "),
      selectorOf(selector),
    );
  }

  until(selector: string, expected: string | RegExp): Promise<void> {
    return expect.poll(() => this.text(selector), PATIENCE).toMatch(expected);
  }

  async press(label: string, within = "body"): Promise<void> {
    const button = await this.page.waitForFunction(
      (query, name) =>
        [...document.querySelectorAll(`${query} :is(button, a)`)].find(
          (node) => (node.ariaLabel ?? node.textContent) === name && node.ariaDisabled !== "true",
        ),
      { polling: 50, timeout: PATIENCE.timeout },
      selectorOf(within),
      label,
    );
    await button.click();
  }

  async unfold(summary: string): Promise<void> {
    await (await this.page.waitForSelector(`summary::-p-text(${summary})`)).press("Enter");
  }

  /**
   * Makes the page believe that it is hidden, until it is reloaded. Train and Diffuse then sample the model only once
   * its run is at rest. On a software adapter, a sample costs more than the few steps that a test takes.
   */
  async skipSamplesInMidRun(): Promise<void> {
    await this.page.evaluate(() => void Object.defineProperty(document, "hidden", { value: true }));
  }

  /** Drops files on the page. Each is a name, with a text or bytes. */
  drop(files: Record<string, Uint8Array | string>): Promise<void> {
    return this.page.evaluate(
      (entries) => {
        const dataTransfer = new DataTransfer();
        for (const [name, content] of entries) dataTransfer.items.add(new File([Uint8Array.fromBase64(content)], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
      },
      Object.entries(files).map(([name, content]) => [name, Buffer.from(content).toString("base64")]),
    );
  }

  /** Presses a button, and waits for the work to end well. */
  async runToEnd(label: string): Promise<void> {
    await this.press(label, "Run");
    await this.until("[role=status]", /…/);
    await this.until("[role=status]", /Finished|Failed/);
    expect(await this.text("[role=alert]")).toBe("");
  }

  async step(): Promise<number> {
    return Number.parseInt(await this.text(".facts div:first-child dd"), 10);
  }

  untilStep(least: number): Promise<void> {
    return expect.poll(() => this.step(), PATIENCE).toBeGreaterThanOrEqual(least);
  }

  /** Puppeteer may not hear that a worker's own worker has gone, so each is asked. One that is too busy to answer counts. */
  async workers(): Promise<WebWorker[]> {
    const listed = this.page.workers();
    const ask = (worker) => Promise.race([worker.client.send("Runtime.getIsolateId"), setTimeout(2000)]);
    const answers = await Promise.allSettled(listed.map(ask));
    return listed.filter((_, index) => answers[index].status === "fulfilled");
  }

  untilNoWorkers(): Promise<void> {
    return expect.poll(async () => (await this.workers()).map((worker) => worker.url()), PATIENCE).toEqual([]);
  }

  async downloaded(name: string): Promise<Uint8Array> {
    const waiting = { polling: 50, timeout: PATIENCE.timeout };
    const bytes = await this.page.waitForFunction((file) => globalThis.downloads[file], waiting, name);
    return Uint8Array.from(await bytes.jsonValue());
  }

  /** In both themes, and with nothing wider than a phone. */
  async expectAccessible(name: string): Promise<void> {
    const { page } = this;
    await page.evaluate(AXE);
    for (const [scheme, width] of [
      ["dark", 360],
      ["light", 1280],
    ] as const) {
      await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
      await page.setViewport({ width, height: 900 });
      const { violations } = await page.evaluate("axe.run({ iframes: false, resultTypes: ['violations'] })");
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      expect(serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`)).toEqual([]);
      expect(await page.evaluate("document.documentElement.scrollWidth")).toBeLessThanOrEqual(width);
      const folder = process.env.SHARDLAB_SCREENSHOTS;
      if (folder) await page.screenshot({ path: `${folder}/${name}-${scheme}.png`, fullPage: true });
    }
  }
}

function selectorOf(titleOrSelector: string): string {
  return /^[A-Z]/.test(titleOrSelector) ? `[aria-label="${titleOrSelector}"]` : titleOrSelector;
}
