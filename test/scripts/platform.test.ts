// What every other test takes for granted. If these fail, look at the machine's set-up before the code.
import { expect, onTestFinished, test } from "vitest";
import { launchBrowser, servePage } from "../support/browser.ts";
import { probe } from "./platform/probe.ts";

const working = { hasAdapter: true, fromWorker: [1, 2, 3] };

test("Deno has WebGPU, in a worker too", async () => {
  expect(await probe()).toEqual(working);
});

test("a built page has WebGPU, in a worker too, on a plain static host", async () => {
  const site = await servePage("test/scripts/platform/index.html", { base: "/lab/" });
  onTestFinished(site.close);
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());

  const page = await browser.newPage();
  await page.goto(site.url);
  await page.waitForSelector("output");
  expect(await page.$eval("output", (output) => output.textContent)).toBe(JSON.stringify(working));
  expect(await page.evaluate("({ path: location.pathname, crossOriginIsolated })")).toEqual({
    path: "/lab/",
    crossOriginIsolated: false,
  });
});
