// MemoryStore is held to the Store contract in store.test.ts, and here OpfsStore is held to MemoryStore.
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { launchBrowser, servePage } from "../support/browser.ts";

test("the browser's store behaves as the one in memory", async () => {
  const [site, browser] = await Promise.all([servePage("test/io/opfs/index.html"), launchBrowser()]);
  onTestFinished(() => Promise.all([browser.close(), site.close()]));
  const page = await browser.newPage();
  await page.goto(site.url);
  const path = fc.constantFrom("a", "a/b", "./a//c", "a/c/d", "é #1", "a/b/seed");
  const step = fc.tuple(fc.constantFrom("stat", "read", "readRange", "write", "append", "list", "remove"), path);
  const interrupted = [
    ["failToWrite", "a/b/seed"],
    ["failToWrite", "a/b/new"],
    ["list", "a/b"],
  ];
  for (const steps of fc.sample(fc.array(step, { minLength: 30, maxLength: 30 }), { seed: 1, numRuns: 8 })) {
    const [actual, expected] = await page.evaluate((all) => globalThis.outcomesOf(all), [...interrupted, ...steps]);
    expect(actual).toEqual(expected);
  }
});
