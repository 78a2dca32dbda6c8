import { afterAll, expect, test } from "vitest";
import { bytes } from "../../demo/components/format.ts";
import { duration } from "../../demo/plan/units.ts";
import { plan, recipes } from "../../src/index.ts";
import { launchBrowser } from "../support/browser.ts";
import { LAB_URL, Visit } from "./visit.ts";

const browser = await launchBrowser();
afterAll(() => browser.close());

test("the estimates follow a slider and a link, with no WebGPU", async () => {
  const hash = "#/plan?recipe=mixtral-8x7b&parallel.tp=1";
  const lab = await Visit.open(browser, LAB_URL + hash, "delete Navigator.prototype.gpu");
  const untilPlanned = async (tp) => {
    const overrides = { "parallel.tp": tp };
    const { expectedBytes, stepMs } = await plan(recipes["mixtral-8x7b"].full, { overrides, hardware: "h100" });
    await lab.until("Estimates", `Expected memory${bytes(expectedBytes)} exactStep${duration(stepMs)} modelled`);
  };
  const slide = async (key) => (await lab.page.$('[name="parallel.tp"]')).press(key);
  await untilPlanned(1);
  await slide("ArrowRight");
  await untilPlanned(2);
  expect(await lab.text(".command code")).toMatch(/plan mixtral-8x7b --full .*--hardware h100 --overlap gradients,/);
  await lab.page.reload();
  await untilPlanned(2);

  await slide("End");
  await lab.until('label:has([name="parallel.tp"]) + [role=alert]', /This layout cannot work.*Tensor \(tp\) = 32/);
  await slide("Home");
  await untilPlanned(1);
  expect(await lab.text("[role=alert]")).toBe("");
  await lab.expectAccessible("plan");
});

test("a link does not measure the adapter, and a press does", async () => {
  const lab = await Visit.open(browser, `${LAB_URL}#/plan?recipe=mini-llama&hardware=adapter&parallel.dp=2`);
  await lab.until("[role=status]", "Not measured");
  expect(lab.page.workers()).toEqual([]);
  await lab.press("Measure it");
  await lab.until("[role=status]", /It fits|No plan/);
  expect(Number((await lab.text("Estimates")).match(/Utilisation(\d+)%/)[1])).toBeLessThanOrEqual(100);
  expect(await lab.text("[role=alert]")).toBe("");
});
