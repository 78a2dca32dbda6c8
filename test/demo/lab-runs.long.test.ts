import { unzipSync } from "fflate";
import { afterAll, expect, test } from "vitest";
import { MemoryStore, TrainedModel } from "../../src/index.ts";
import { launchBrowser, launchFirefox, servePage } from "../support/browser.ts";
import { MARKUP, PATIENCE, Visit } from "./visit.ts";

const [site, browser] = await Promise.all([servePage("demo/index.html"), launchBrowser()]);
afterAll(() => Promise.all([browser.close(), site.close()]));

const visit = (hash = "", script = "") => Visit.open(browser, site.url + hash, script);

const lossesOf = async ({ page }) =>
  (await page.$eval(".plot", (plot) => plot.ariaLabel)).match(/\d+\.\d+/g).map(Number);

test("a run pauses, steps, and outlives a hidden tab, a reload and a lost device", async () => {
  const lab = await visit(`#/train?data.globalBatch=4&prompt=${encodeURIComponent(MARKUP)}`);
  const { page } = lab;
  await lab.press("Train", "Run");
  await lab.untilStep(1);
  const other = await page.browserContext().newPage();
  expect(await page.evaluate("document.hidden")).toBe(true);
  await lab.untilStep((await lab.step()) + 5);
  await other.close();
  await page.bringToFront();

  await lab.press("Pause");
  await lab.until("[role=status]", "Paused");
  const pausedAt = await lab.step();
  // By keyboard: the button has kept the focus, and Step comes next.
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await lab.until(".samples li:first-child", `Step ${pausedAt + 1}${MARKUP}`);
  await lab.until("[role=status]", "Paused");
  expect(await page.$("img")).toBeNull();
  expect(await lab.text(".expert-row .routed")).toMatch(/^(Call me Ishmael[^|]*\|? ?){4}$/);
  expect(await lab.text(".command code")).toContain("train mini-mixtral data.globalBatch=4 ");
  const losses = await lossesOf(lab);
  expect(losses[1]).toBeLessThan(losses[0] - 0.3);
  await lab.expectAccessible("train");

  await page.reload();
  await lab.untilStep(pausedAt + 1);
  expect([await lab.text("[role=status]"), await lossesOf(lab)]).toEqual(["Paused.", losses]);
  await lab.untilNoWorkers();
  await lab.press("Resume");
  await lab.untilStep(pausedAt + 2);
  const rank = (await lab.workers()).find((worker) => worker.url().includes("rank-worker"));
  await rank.evaluate(() => {
    const create = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function () {
      this.destroy();
      return create.call(this);
    };
  });
  await lab.until(".remark", "device was lost");
  await lab.untilStep((await lab.step()) + 1);
  await lab.press("Pause");
  await lab.until("[role=status]", "Paused");

  const name = `mini-mixtral-step-${await lab.step()}`;
  await lab.press("Download the model");
  const store = new MemoryStore(unzipSync(await lab.downloaded(`${name}.zip`), { filter: (file) => file.size > 0 }));
  expect((await TrainedModel.open(store, name)).recipe.model).toMatchObject({ type: "mixtral", experts: 4 });

  await lab.press("Reset");
  await (await page.waitForSelector(".kept input")).click();
  await lab.until("Loss", /\d\d:\d\d:\d\d \d\.\d\d/);
  await lab.untilNoWorkers();
});

test("twenty starts and resets leave no worker and no file", async () => {
  const lab = await visit();
  for (let round = 0; round < 20; round++) {
    await lab.press("Train", "Run");
    // A rank's worker owns all the buffers, and its device goes when it does.
    if (round % 5 === 0)
      await expect
        .poll(async () => (await lab.workers()).some((worker) => worker.url().includes("rank-")), PATIENCE)
        .toBe(true);
    await lab.press("Reset");
  }
  await lab.untilNoWorkers();
  const countFolders = async () => {
    const shardlab = await (await navigator.storage.getDirectory()).getDirectoryHandle("shardlab");
    return (await Array.fromAsync((await shardlab.getDirectoryHandle("train")).keys())).length;
  };
  await expect.poll(() => lab.page.evaluate(countFolders), PATIENCE).toBe(0);
});

test("it trains in Firefox", async ({ onTestFinished }) => {
  const firefox = await launchFirefox();
  onTestFinished(() => firefox.close());
  const lab = await Visit.open(firefox, `${site.url}#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=6`);
  await lab.runToEnd("Train");
  const [first, last] = await lossesOf(lab);
  expect(last).toBeLessThan(first - 0.5);
});

test("Diffuse trains, draws a prompt and plays its clips", async () => {
  const lab = await visit(
    `#/diffuse?recipe=mini-dit-video&trainer.steps=1&prompt=${encodeURIComponent(`red ${MARKUP}`)}`,
  );
  await lab.runToEnd("Train");
  await lab.until("The grid", /red circle moving left.*Step 1/);
  await lab.press("Draw");
  await lab.until("Your prompt", `red ${MARKUP}Guidance 1.5, step 1The model has never seen "img"`);
  await lab.press("Next", "Denoising");
  await lab.until("Denoising", "Step 9 of 14");
  const frame = () => lab.page.$eval(".picture canvas", (canvas) => canvas.toDataURL());
  await expect.poll(frame).not.toBe(await frame());
  await lab.press("Hold the clips");
  await lab.expectAccessible("diffuse");
});

test.each([
  ["mini-qwen-vl", /What (colour|shape)\?/],
  ["mini-bert", /\[MASK\]/],
  ["mini-t5", /<extra_id_0>/],
])("%s trains, and answers held-out prompts", async (recipe, prompt) => {
  const lab = await visit(`#/train?recipe=${recipe}&trainer.steps=12`);
  await lab.runToEnd("Train");
  await lab.until(".samples li:first-child", "Step 12");
  expect(await lab.text(".samples li:first-child b")).toMatch(prompt);
  const areDrawn = await lab.page.$$eval(".samples li:first-child img", (all) =>
    all.map((one) => one.naturalWidth > 0),
  );
  expect(areDrawn).toEqual(recipe === "mini-qwen-vl" ? [true] : []);
  const losses = await lossesOf(lab);
  expect(losses[1]).toBeLessThan(losses[0] - 0.3);
  expect(await lab.text("[role=alert]")).toBe("");
  await lab.expectAccessible(recipe);
});

test("a tuning shows its progress, gives way to a pause, and is kept for the next run", async () => {
  const lab = await visit("#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=2&trainer.tune=true");
  await lab.press("Train", "Run");
  await lab.until("[role=status]", "Tuning the kernels");
  await lab.press("Pause");
  await lab.until("[role=status]", "Ready");
  await lab.untilNoWorkers();

  await lab.press("Train", "Run");
  await lab.until(".facts", /Shapes timed[1-9]/);
  await lab.expectAccessible("tuning");
  await lab.until("[role=status]", "Finished");
  expect(await lab.text(".remark")).toContain("Tuning timed");
  expect(await lab.page.evaluate("localStorage['shardlab-tuning']")).toContain('"timed"');

  await lab.press("Reset");
  await lab.runToEnd("Train");
  expect(await lab.text(".remark")).not.toContain("Tuning");
});
