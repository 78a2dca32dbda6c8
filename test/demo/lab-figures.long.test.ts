// Shard, Kernels and Lessons, and what all the views share: where an error stands, and the fit on a phone.

import { afterAll, expect, test } from "vitest";
import { CONTROLS, runSpecOf } from "../../demo/experiment/experiments.ts";
import { LESSONS } from "../../demo/lessons/lessons.ts";
import { recipes, Trainer } from "../../src/index.ts";
import { launchBrowser } from "../support/browser.ts";
import { LAB_URL, MARKUP, PATIENCE, Visit } from "./visit.ts";

const browser = await launchBrowser();
afterAll(() => browser.close());

const visit = (hash = "", script = "") => Visit.open(browser, LAB_URL + hash, script);

const PASSES = ":is(.fill-forward, .fill-backward, .fill-weight-gradient)";

const PHONE = { width: 390, height: 700 };

/** Waits for an alert that follows the control, with both on the screen. */
async function untilBeside(lab, name, words) {
  const control = `label:has([name="${name}"])`;
  await lab.until(`${control} + [role=alert]`, words);
  const areInView = () =>
    lab.page.$$eval(`${control}, [role=alert]`, (all) =>
      all.map((node) => {
        const { top, bottom } = node.getBoundingClientRect();
        return node.checkVisibility() && top >= 0 && bottom <= innerHeight;
      }),
    );
  await expect.poll(areInView, PATIENCE).toEqual([true, true]);
}

async function expectFairTargets({ page }) {
  const small = await page.$$eval("nav a, button, .button, select, summary", (all) =>
    all
      .filter((node) => node.checkVisibility() && Math.min(node.offsetWidth, node.offsetHeight) < 44)
      .map((node) => node.textContent),
  );
  expect(small).toEqual([]);
}

async function retype({ page }, name, text) {
  const field = await page.$(`[name="${name}"]`);
  await field.evaluate((input) => input.select());
  await field.press("Backspace");
  await field.type(text);
  await field.press("Enter");
}

test("without WebGPU the page says what to do, and still draws whole schedules", async () => {
  const lab = await visit("#/shard?microBatches=2", "delete Navigator.prototype.gpu");
  expect(await lab.text("[role=alert]")).toMatch(/This browser has no WebGPU.*graphics acceleration/);
  expect(await lab.page.$eval(".primary", (button) => button.ariaDisabled)).toBe("true");
  const countActions = () => lab.page.$$eval(`.lane ${PASSES}`, (all) => all.length);
  const slide = async (key) => (await lab.page.$('input[aria-label="Action"]')).press(key);
  await slide("End");
  await lab.press("Back", "Pipeline schedules");
  await lab.press("Play", "Pipeline schedules");
  await expect.poll(countActions, PATIENCE).toBe(2 * 2 * (2 + 2 + 4 + 3));
  expect(await lab.text(".schedules")).toContain("DualPipeVneeds at least twice as many micro-batches as stages");

  await lab.press("Set up eight layers on four stages");
  await lab.until(".schedules", /GPipebubble 38%.*holds ≤ 8.*1F1Bbubble 38%.*holds ≤ 4.*Interleaved 1F1Bbubble 19%/);
  await lab.until(".schedules", /ZB-H1\)bubble 13%.*holds ≤ 4DualPipeVbubble 6%.*holds ≤ 4\.5/);
  // For each stage and micro-batch, a schedule has two or three passes over each of one or two chunks.
  const actions = 4 * 8 * (2 + 2 + 4 + 3 + 6);
  expect(await countActions()).toBe(actions);
  await lab.press("Save as SVG");
  const saved = new TextDecoder().decode(await lab.downloaded("pipeline-schedules.svg"));
  expect(saved).toMatch(/^<svg xmlns=.*#2b6cb8/);
  expect(saved.split('class="key"')[0].match(/fill-(forward|backward|weight)/g)).toHaveLength(actions);
  // The key has a sample of every paint, so it is right in any theme.
  const paintsIn = (part) =>
    lab.page.$$eval(`${part} ${PASSES}`, (all) =>
      [...new Set(all.map((node) => `${getComputedStyle(node).fill} ${getComputedStyle(node).opacity}`))].sort(),
    );
  expect(await paintsIn(".key")).toEqual(await paintsIn(".lane"));

  await slide("Home");
  await expect.poll(countActions).toBe(5);
  expect(await lab.page.$eval(".lane .fill-bubble", (bubble) => bubble.getAttribute("width"))).toBe("0");
});

test("Shard refuses beside the control at fault, measures a layout, and keeps the result through a Stop", async () => {
  const lab = await visit(
    "#/shard?parallel.tp=4&recipe=mini-llama&model.layers=2&data.seqLength=32&microBatches=2&trainer.steps=2&parallel.transport=shared",
  );
  const { page } = lab;
  await page.setViewport(PHONE);
  await page.reload();
  await untilBeside(lab, "parallel.tp", "Tensor (tp) = 4 must divide the model's key-value heads (2)");
  await page.select('[name="parallel.tp"]', "2");
  expect(page.url()).toContain("parallel.tp=2");
  for (const text of ["0", "2.5", ""]) {
    await retype(lab, "trainer.steps", text);
    await untilBeside(lab, "trainer.steps", "Steps must be a whole number from 1 to 200, so it is still 2.");
  }
  await retype(lab, "trainer.steps", "2");
  expect(await lab.text(".holdings dl div:first-child")).toBe("1 layer#0");
  const heights = await page.$$eval(".mesh text", (all) => all.map((text) => text.getBoundingClientRect().height));
  expect(Math.min(...heights)).toBeGreaterThan(12);

  // Every state of the legend is kept, since the one with the twin a step behind soon passes.
  await page.$eval('[aria-label="The same loss"] .legend', (legend) => {
    globalThis.legends = [];
    const keep = () => legends.push([...legend.querySelectorAll("b")].map(({ textContent }) => Number(textContent)));
    new MutationObserver(keep).observe(legend, { subtree: true, childList: true, characterData: true });
  });
  await lab.runToEnd("Run");
  const gaps = (await page.evaluate("legends")).filter(([, alone]) => alone).map(([a, b]) => Math.abs(a - b));
  expect(gaps.length).toBeGreaterThan(0);
  expect(Math.max(...gaps)).toBeLessThan(1e-4);
  // Two micro-batches of 4 × 32 × 64 floats: sent on once, and all-reduced for the embedding and four times a layer.
  expect(await lab.text("Bytes by collective")).toMatch(/all-reducetensor10320 KiB.*sendpipeline264 KiB/);
  expect(await lab.text(".timeline b")).toBe("Measured | Replayed with a device for each rank | Without overlap");
  expect(await lab.text("On a slow link")).toMatch(/\d+% is exposed.*Compare with overlap.*links of [\d.]+ GB\/s/);
  expect(await lab.text("Run")).toContain("4 ranks on one shared device, as you chose");
  expect(Number(await lab.text('[aria-label="The difference"] b'))).toBeLessThan(1e-5);
  await expectFairTargets(lab);

  const results = await lab.text(".results");
  await lab.press("Run", "Run");
  await lab.until("[role=status]", "Training");
  await lab.press("Stop", "Run");
  await lab.until("Run", /Stopped.*earlier run/);
  expect(await lab.text(".results")).toBe(results);

  await lab.press("Next", "The mesh");
  await lab.until("The mesh", /2 of \d+: all-reduce of 32 KiB among ranks 0, 1 \(tensor group\)/);
  const before = await page.$eval(".cube path", (path) => path.getAttribute("d"));
  await (await page.$(".mesh")).press("ArrowLeft");
  await expect.poll(() => page.$eval(".cube path", (path) => path.getAttribute("d"))).not.toBe(before);
  await lab.expectAccessible("shard");
  await page.select('[name="model.layers"]', "4");
  await expect.poll(() => lab.text(".timeline")).toBe("");
  await lab.untilNoWorkers();
});

test("Kernels says what a stopped Check left, and keeps a report through later jobs", async () => {
  const lab = await visit("#/kernels?suite=kernels&filter=adamw");
  const { page } = lab;
  await (await page.$(".variants li:nth-child(4) button")).click();
  await lab.until(".wgsl", /var<workgroup> a_stage.*@compute/s);
  await lab.press("Check");
  await lab.until(".outcome", /^[1-9]\d* of \d+ passed, \d+ to go/);
  await lab.press("Stop");
  await lab.until(".outcome", "not run");
  const [passed, count, left] = (await lab.text(".outcome")).match(/\d+/g).map(Number);
  expect([passed + left, count > 100]).toEqual([count, true]);

  await lab.runToEnd("Benchmark");
  const inReport = () => page.$eval("iframe", ({ contentDocument }) => contentDocument.body?.textContent);
  await expect.poll(inReport, PATIENCE).toMatch(/This is a software adapter.*Roofline.*\(default\)/s);
  // Matmul has far more variants, and its large tiles are the slowest kernels to compile.
  await page.select('[name="ladder"]', "RMSNorm");
  await lab.press("Time the variants");
  await lab.until(".speed", "GFLOP/s");
  await retype(lab, "filter", "no such kernel");
  await lab.until(".remark", /not of the present settings.*--filter=adamw/);
  await page.setViewport(PHONE);
  await lab.press("Benchmark");
  await untilBeside(lab, "filter", /matches no benchmark\. Try matmul\./);
  await retype(lab, "filter", "adamw");
  await expect.poll(() => lab.text("[role=alert], .remark")).toBe("");
  await lab.press("Download as JSON");
  const { kernels } = JSON.parse(new TextDecoder().decode(await lab.downloaded("shardlab-bench.json")));
  expect(kernels[0].id).toMatch(/AdamW/);

  const marksInView = await page.$eval("iframe", ({ contentDocument, clientWidth }) =>
    [...contentDocument.querySelectorAll(".roofline .mark")]
      .map((mark) => mark.getBoundingClientRect())
      .filter(({ width }) => width > 0)
      .map(({ right }) => right <= clientWidth),
  );
  expect(new Set(marksInView)).toEqual(new Set([true]));
  await expectFairTargets(lab);
  await lab.expectAccessible("kernels");
  await lab.untilNoWorkers();
});

test("a lesson sets its view up, starts nothing and outlasts a look elsewhere, and a bad link gets a message", async () => {
  const lab = await visit("#/lessons");
  await lab.press("Pipelines: GPipe and 1F1B");
  await lab.press("Set it up: 1F1B's memory");
  await lab.until(".command code", /parallel.pp=4 parallel.schedule=gpipe model.layers=8/);
  await lab.press("1F1B", "Lesson");
  await lab.until(".command code", /parallel.pp=4 model.layers=8/);
  await lab.press("Read the chapter");
  await lab.until("h1", "Pipelines: GPipe and 1F1B");
  await lab.press("Shard", "nav");
  await lab.until("Lesson", "1F1B's memory");
  await lab.expectAccessible("lesson");
  await lab.press("Leave the lesson");
  await expect.poll(async () => [await lab.text("Lesson"), lab.page.url().includes("lesson")]).toEqual(["", false]);
  await lab.page.goto(`${LAB_URL}#/train?trainer.steps=${encodeURIComponent(MARKUP)}`);
  await lab.until("[role=alert]", `trainer.steps is "${MARKUP}"`);
  expect([lab.page.workers(), await lab.page.evaluate("downloads")]).toEqual([[], {}]);
});

// The page adds nothing to these figures, and needs a browser and a twin run for each, so the library is asked.
test("the lesson on precision says what its runs show", async () => {
  const initial = Object.fromEntries(CONTROLS.shard.map(({ key, initial }) => [key, initial]));
  const found = [];
  for (const setup of Object.values(LESSONS.find(({ id }) => id === "precision").setups)) {
    const { recipe, overrides } = runSpecOf("shard", { ...initial, ...setup, "trainer.steps": "1" });
    const trainer = await Trainer.open(recipes[recipe].recipe, {
      overrides: { ...overrides, "trainer.evalBatches": 1, "trainer.tune": false },
      quickStart: true,
    });
    const { memory } = trainer.ranks[0];
    await trainer.run({ onStep: ({ loss, bytesSent }) => void found.push({ ...memory, loss, bytesSent }) });
    await trainer.close();
  }
  const [f32, bf16, fp8] = found;
  for (const size of ["weights", "saved", "bytesSent"]) expect(bf16[size] / f32[size]).toBeCloseTo(0.5, 1);
  expect(bf16.optimizer / f32.optimizer).toBeGreaterThan(1.4);
  expect(fp8.saved / bf16.saved).toBeCloseTo(7 / 8, 1);
  expect(Math.abs(bf16.loss - f32.loss)).toBeLessThan(5e-4);
  expect(Math.abs(fp8.loss - f32.loss)).toSatisfy((gap) => gap > 5e-4 && gap < 1e-2);
});
