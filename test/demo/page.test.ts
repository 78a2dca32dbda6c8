// The production build, as a visitor meets it: in Chromium, on a plain static host, under a sub-path.
import type { Browser, Page } from "puppeteer-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { launchBrowser, type ServedPage, servePage } from "../support/browser.ts";

const PATIENCE = { timeout: 90_000, interval: 100 };

let site: ServedPage;
let browser: Browser;

beforeAll(async () => {
  site = await servePage("demo/index.html");
  browser = await launchBrowser();
});

afterAll(async () => {
  await browser?.close();
  await site?.close();
});

/** Opens the page after running `script` in it. Any console error or uncaught exception fails the test. */
async function visit({ query = "", script = "" } = {}): Promise<Page> {
  const page = await browser.newPage();
  const errors: string[] = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  onTestFinished(async () => {
    await page.close();
    expect(errors).toEqual([]);
  });
  await page.evaluateOnNewDocument(script);
  await page.goto(site.url + query);
  await page.waitForSelector("h1");
  return page;
}

const textOf = (page: Page, selector: string): Promise<string> => page.$eval(selector, (node) => node.textContent);
const press = (page: Page, name: string): Promise<void> => page.click(`::-p-aria(${name}[role="button"])`);
const stepOf = async (page: Page): Promise<number> => Number.parseInt(await textOf(page, ".figures dd"), 10);
const lossesOf = async (page: Page): Promise<number[]> =>
  (await page.$eval(".chart", (chart) => chart.ariaLabel ?? "")).match(/\d+\.\d+/g)?.map(Number) ?? [];
const untilText = (page: Page, selector: string, text: string): Promise<void> =>
  expect.poll(() => textOf(page, selector), PATIENCE).toContain(text);

test("trains, stops with a fresh sample, continues to the end and leaves no worker", async () => {
  // Enough steps that a fast machine is still training when Stop arrives.
  const page = await visit({ query: "?steps=12" });
  expect(page.workers()).toHaveLength(0);

  await press(page, "Start");
  await untilText(page, "[role=status]", "Preparing kernels");
  await expect.poll(() => stepOf(page), PATIENCE).toBeGreaterThanOrEqual(3);
  await press(page, "Stop");
  await untilText(page, "[role=status]", "Stopped");
  const stoppedAt = await stepOf(page);
  await untilText(page, ".sample-age", `After step ${stoppedAt}`);
  expect(await textOf(page, "samp")).not.toBe("");
  expect(await textOf(page, "main")).toContain("This is a software adapter");
  const [firstLoss, lastLoss] = await lossesOf(page);
  expect(lastLoss).toBeLessThan(firstLoss - 0.2);

  // The rest is by keyboard. Stop has kept the focus, and Start comes just before it.
  await page.keyboard.down("Shift");
  await page.keyboard.press("Tab");
  await page.keyboard.up("Shift");
  await page.keyboard.press("Enter");
  await untilText(page, "[role=status]", "Training");
  expect(await stepOf(page)).toBeGreaterThanOrEqual(stoppedAt);
  await untilText(page, "[role=status]", "Finished");
  expect(await textOf(page, ".figures dd")).toBe("12 of 12");
  expect(await textOf(page, ".validation b")).toMatch(/^\d\.\d\d$/);
  await expect.poll(() => page.workers().length, PATIENCE).toBe(0);
});

test("trains on four workers at tp=2, pp=2, and ends them all", async () => {
  const page = await visit({ query: "?steps=5" });
  await page.select("select", "tp=2&pp=2");
  expect(page.url()).toContain("?steps=5&tp=2&pp=2");
  await press(page, "Start");
  await expect.poll(() => page.workers().length, PATIENCE).toBe(4);
  await untilText(page, "[role=status]", "Finished");
  expect(await page.evaluate("crossOriginIsolated")).toBe(false);
  expect(await textOf(page, ".sharding")).toMatch(/Each of 4 workers.* sends [\d,]+ bytes/);
  const [firstLoss, lastLoss] = await lossesOf(page);
  expect(lastLoss).toBeLessThan(firstLoss - 0.4);
  expect(await textOf(page, "samp")).not.toBe("");
  await expect.poll(() => page.workers().length, PATIENCE).toBe(0);
  if (process.env.SHARDLAB_SCREENSHOT) await page.screenshot({ path: process.env.SHARDLAB_SCREENSHOT, fullPage: true });
});

test.each([
  ["delete Navigator.prototype.gpu", "This browser has no WebGPU"],
  ["navigator.gpu.requestAdapter = async () => null", "WebGPU found no adapter"],
])("after `%s` the page explains, and offers no Start", async (script, title) => {
  const page = await visit({ script });
  expect(await textOf(page, "[role=alert] h2")).toBe(title);
  expect(await page.$("button")).toBeNull();
});

test("a bad setting is reported, as text", async () => {
  const page = await visit({ query: "?steps=<i>ten</i>" });
  await press(page, "Start");
  await page.waitForSelector("[role=alert]");
  expect(await textOf(page, ".cause")).toMatch(/trainer\.steps.*<i>ten<\/i>/);
  expect(page.workers()).toHaveLength(0);
});
