// The benchmark page's production build, in Chromium.
import { expect, onTestFinished, test } from "vitest";
import { launchBrowser, servePage } from "../support/browser.ts";

const PATIENCE = { timeout: 90_000, interval: 100 };

test("a link only fills in the form, Stop ends the work, and Run shows a checked, timed row", async () => {
  const site = await servePage("demo/bench.html");
  onTestFinished(() => site.close());
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  const errors: string[] = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  const press = (name: string): Promise<void> => page.click(`::-p-aria(${name}[role="button"])`);
  const status = (): Promise<string> => page.$eval("[role=status]", (node) => node.textContent);

  await page.goto(`${site.url}?suite=kernels&quick&filter=adamw`);
  await page.waitForSelector("form");
  expect([await status(), page.workers()]).toEqual(["Ready.", []]);

  await press("Tune");
  await press("Stop");
  await expect.poll(status, PATIENCE).toBe("Stopped.");

  await press("Run");
  await expect.poll(status, PATIENCE).toMatch(/Finished|Failed/);
  expect(await page.$eval("main", (main) => main.querySelector(".cause")?.textContent)).toBeUndefined();
  const shown = (selector: string): Promise<string> =>
    page.$eval(
      "iframe",
      (frame, query) =>
        Array.from(frame.contentDocument?.querySelectorAll(query) ?? [], (node) => node.textContent).join(" | "),
      selector,
    );
  await expect.poll(() => shown(".default td"), PATIENCE).toMatch(/\(default\) \| [\d.,]+ \| ±.* \| ok/);
  expect(await shown(".warning")).toContain("This is a software adapter");

  const json = await page.$eval("a[download$=json]", async (link) => (await fetch(link.href)).json());
  expect(json.kernels[0].id).toMatch(/adamw/i);
  await expect.poll(() => page.workers().length, PATIENCE).toBe(0);
  expect(errors).toEqual([]);
});
