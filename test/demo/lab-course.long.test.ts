// The course as a page. course.long.test.ts runs the experiments themselves.
import { afterAll, expect, test } from "vitest";
import { launchBrowser } from "../support/browser.ts";
import { LAB_URL, MARKUP, Visit } from "./visit.ts";

const browser = await launchBrowser();
afterAll(() => browser.close());

/** Presses Tab until the element with that text has the focus. */
async function tabTo({ page }: Visit, text: string): Promise<void> {
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    const focused = await page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent");
    if (focused.trim().startsWith(text)) return;
  }
  throw new Error(`The keyboard does not reach "${text}".`);
}

test("a chapter is read and run by keyboard alone, and the progress outlasts a reload", async () => {
  const lab = await Visit.open(browser, `${LAB_URL}#/course`);
  const { page } = lab;
  const enter = async (text) => {
    await tabTo(lab, text);
    await page.keyboard.press("Enter");
  };
  await enter("Where the memory goes");
  await lab.until("h1:focus", "Where the memory goes");
  await tabTo(lab, "Your prediction");
  await page.keyboard.type(MARKUP);
  await enter("Run the experiment");
  await lab.until("[role=status]", /Finished|Failed/);
  expect(await lab.text("Figures")).toMatch(/Weights706 KiB706 KiB4 N.*twice the batch14,052 KiB/);
  await enter("The answer");
  await lab.until("details[open]", "About ten times");
  await lab.expectAccessible("chapter");
  await tabTo(lab, "kindsOf");
  const place = await page.evaluate("scrollY");
  await page.keyboard.press("Enter");
  await lab.until(".prose", /^src\/train\/cluster\/rank-state.ts.*export class RankState/s);
  await page.goBack();
  await lab.until("Figures", "Weights");
  expect([place > 0, await page.evaluate("scrollY")]).toEqual([true, place]);
  await page.reload();
  expect(await (await page.waitForSelector(".prediction input")).evaluate(({ value }) => value)).toBe(MARKUP);
  await lab.press("Course", "nav");
  await lab.until("a.done", /^Where the memory goes$/);
  await lab.until(".course .note", "1 of 17 chapters done");
  await lab.expectAccessible("course");
  await lab.untilNoWorkers();
});

test("with no WebGPU, a trace gives what it can and the rest says what it needs", async () => {
  const lab = await Visit.open(browser, `${LAB_URL}#/course?page=data-parallelism`, "delete Navigator.prototype.gpu");
  await lab.press("Run the experiment");
  await lab.until("[role=status]", /Finished|Failed/);
  expect(await lab.text("Figures")).toMatch(/n = 1needs WebGPU.*Sent by a rank, n = 2707 KiB706 KiB/);
  expect(await lab.text("Experiment")).toContain("This browser has no WebGPU");
  await lab.page.goto(`${LAB_URL}#/course?page=context-parallelism%23ulysses`);
  await lab.until("h2:focus", "Ulysses");
  await lab.page.goto(`${LAB_URL}#/course?page=${encodeURIComponent(MARKUP)}`);
  await lab.until("[role=alert]", `no page "${MARKUP}"`);
});
