import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { unzipSync } from "fflate";
import { afterAll, expect, test } from "vitest";
import { MemoryStore, TrainedModel } from "../../src/index.ts";
import { launchBrowser, launchFirefox } from "../support/browser.ts";
import { OLD_LAB, storeFiles, storeOldLab } from "./old-lab.ts";
import { serveHub } from "./tiny-hub.ts";
import { LAB_URL, MARKUP, PATIENCE, Visit } from "./visit.ts";

const browser = await launchBrowser();
afterAll(() => browser.close());

const visit = (hash = "", script = "") => Visit.open(browser, LAB_URL + hash, script);

const lossesOf = async ({ page }) =>
  (await page.$eval(".plot", (plot) => plot.ariaLabel)).match(/\d+\.\d+/g).map(Number);

const AGREES = "globalThis.confirm = () => true";

/** Waits until a view lists just the folders that it has in storage, and that there are so many. */
async function expectAllListed({ page }: Visit, view: string, length: number): Promise<void> {
  const compare = async (name) => {
    const shardlab = await (await navigator.storage.getDirectory()).getDirectoryHandle("shardlab");
    const ids = await Array.fromAsync((await shardlab.getDirectoryHandle(name, { create: true })).keys());
    const listed = [...document.querySelectorAll(".stored [data-folder]")].map(({ dataset }) => dataset.folder);
    return [ids.length, listed.length, ids.filter((id) => !listed.includes(`${name}/${id}`))];
  };
  await expect.poll(() => page.evaluate(compare, view), PATIENCE).toEqual([length, length, []]);
}

async function setSteps({ page }: Visit, steps: number): Promise<void> {
  await page.locator('[name="trainer.steps"]').fill(String(steps));
  await page.keyboard.press("Enter");
}

test("a text and a run outlast a reload, a link and the browser, and all that is stored is listed", async ({
  onTestFinished,
}) => {
  const profile = await mkdtemp(join(tmpdir(), "shardlab-profile-"));
  let own = await launchBrowser(profile);
  onTestFinished(() => own.close().finally(() => rm(profile, { recursive: true })));
  let lab = await Visit.inTab(await own.newPage(), `${LAB_URL}#/train?recipe=mini-bert`, AGREES);
  await lab.drop({ "log.txt": "The wind is fair and the sea is calm.\n".repeat(300) });
  await lab.until("Also in this browser", /Chosen data log.txt.*11\sKiB · in use/);
  await lab.page.reload();
  await lab.until(".command code", "data.path=log.txt");

  await lab.skipSamplesInMidRun();
  await lab.press("Train", "Run");
  await lab.untilStep(1);
  await setSteps(lab, 900);
  await lab.until(".facts", "of 900");
  await lab.untilStep((await lab.step()) + 3);
  expect(await lab.text("[role=status]")).toBe("Training…");
  await expectAllListed(lab, "train", 1);

  // The browser quits in mid-run.
  await own.close();
  own = await launchBrowser(profile);
  lab = await Visit.inTab(await own.newPage(), LAB_URL, AGREES);
  const { page } = lab;
  await lab.untilStep(1);
  const [step, address] = [await lab.step(), page.url()];
  const folder = await page.$eval("[data-folder]", ({ dataset }) => dataset.folder);
  // It may just have saved, so the steps that were lost are written here, with what else can be left behind.
  const metrics = Array.from({ length: step + 4 }, (_, index) => `{"step":${index + 1},"loss":1,"stepMs":9}\n`);
  await storeFiles(page, {
    [`shardlab/${folder}/run/metrics.jsonl`]: metrics.join(""),
    [`shardlab/${folder}/export/model.safetensors`]: new Uint8Array(100_000),
    "shardlab/train/1-a/experiment.json": "{",
    "shardlab/train/2-b/experiment.json": '{"format":2}',
    "shardlab/train/3-c/experiment.json": '{"format":1,"settings":{"recipe":"mini-t5"},"textName":"lost.txt"}',
    "shardlab/train/3-c/data/lost.txt": "A start that was cut off.",
    "shardlab/train/3-c/run/recipe.json": "",
  });
  await page.reload();
  await lab.until(".remark", `reached step ${step + 4}, but was last saved at step ${step},`);
  expect(await lab.step()).toBe(step);
  await lab.until("Also in this browser", /saved no step mini-t5, lost.txt.*later release.*12\sB.*Damaged.*1\sB/);
  const isExportLeft = async (path) => {
    let handle = await navigator.storage.getDirectory();
    for (const name of path.split("/")) handle = await handle.getDirectoryHandle(name);
    return (await Array.fromAsync(handle.keys())).includes("export");
  };
  await expect.poll(() => page.evaluate(isExportLeft, `shardlab/${folder}`), PATIENCE).toBe(false);
  await lab.press("Rename");
  await page.locator('[aria-label="The run\'s name"]').fill("Mon modèle");
  await page.keyboard.press("Enter");
  await lab.until(".stored b", "Mon modèle");
  await lab.press("Download GGUF");
  await lab.until("[role=alert]", /No GGUF file was madeGGUF is for Llama.*is a bert.*Use the other download/);
  await lab.expectAccessible("gguf-refused");
  await lab.press("Download the model");
  await lab.downloaded(`Mon modèle-step-${step}.zip`);

  // A problem goes with its cause.
  await page.locator('[name="question"]').fill("no blank");
  await page.keyboard.press("Enter");
  await lab.until("[role=alert]", "[MASK]");
  await page.locator('[name="question"]').fill("It was [MASK].");
  await lab.until("[role=alert]", /^$/);

  const broken = `${LAB_URL}#/train?recipe=mini-lama`;
  for (const arrive of [() => page.goto(broken), () => page.reload()]) {
    await arrive();
    await lab.until(".remark", "A link uses none");
    await lab.until("Earlier runs", /Mon modèle mini-bert, log.txt/);
    expect([page.url(), await lab.step()]).toEqual([broken, 0]);
    expect(await lab.text("[role=alert]")).toContain('"mini-lama"');
  }
  // Someone else's link may be the same as the user's own address.
  await page.goto(address);
  await lab.until(".command code", "train mini-bert");
  await page.reload();
  await lab.until("Earlier runs", "Mon modèle");
  expect([await lab.step(), await lab.text(".command code")]).toEqual([0, expect.not.stringContaining("log.txt")]);
  await lab.press("Use the data", "Earlier runs");
  await lab.until(".command code", "data.path=log.txt");
  await lab.press("Open");
  await lab.untilStep(step);

  await lab.press("Reset");
  await page.reload();
  await lab.until(".command code", "data.path=log.txt");
  await lab.until("Earlier runs", "Mon modèle");
  await lab.expectAccessible("stored");
  // The run had the only copy of the text on show, which outlasts it.
  await lab.press("Delete", "Earlier runs");
  await lab.until("Earlier runs", /^(?!.*Mon modèle)/);
  await page.reload();
  await lab.until(".command code", "data.path=log.txt");
  for (let left = 4; left > 0; left--) {
    await expectAllListed(lab, "train", left);
    await lab.press("Delete", "Also in this browser");
  }
  await expectAllListed(lab, "train", 0);
  expect(await lab.text(".command code")).not.toContain("log.txt");
});

test("what the first release's lab stored opens, trains on and downloads", async ({ onTestFinished }) => {
  const hub = serveHub({ "config.json": new Uint8Array(1) });
  hub.intercept = () => new Response(null, { status: 503, headers: { "Access-Control-Allow-Origin": "*" } });
  onTestFinished(() => hub.close());
  const lab = await visit("#/lessons");
  const { page } = lab;
  lab.expectedError = /status of 503/;
  await storeOldLab(page, hub.url);
  const trainOn = async (step: number, what: string, name: string, file: string) => {
    await lab.until(".facts", `Step${step} of ${step}`);
    await setSteps(lab, step + 1);
    await lab.runToEnd("Resume");
    await page.evaluate("downloads = {}");
    await lab.press(`Download the ${what}`);
    const zip = unzipSync(await lab.downloaded(`${name}-step-${step + 1}.zip`));
    expect(Object.keys(zip)).toContain(`${name}-step-${step + 1}/${file}`);
  };

  // As when a tab of that release is reloaded: its address, and nothing in its history entry.
  await page.evaluate((hash) => history.replaceState(null, "", hash), OLD_LAB.links.train);
  await page.reload();
  await lab.until(".command code", /mini-bert .*data.path=log.txt/);
  expect(await page.evaluate("document.documentElement.dataset.theme")).toBe("dark");
  await trainOn(1, "model", "mini-bert", "model.safetensors");

  await lab.press("Fine-tune", "nav");
  await lab.until("Base model", "my-model is loaded");
  await trainOn(2, "adapter", "llama-lora", "adapter_model.safetensors");
  await lab.press("Open", "Earlier runs");
  await lab.until("Base model", "hf://org/tiny is loaded");
  await trainOn(2, "adapter", "llama-lora", "adapter_model.safetensors");

  await page.goto(LAB_URL + OLD_LAB.links.folderBase);
  await lab.until("Base model", "my-model is loaded");
  await lab.until("Earlier runs", /sailor.jsonl, base my-model, steps 3.*base hf:\/\/org\/tiny, steps 3/);
  for (const tick of await page.$$(".stored [type=checkbox]")) await tick.click();
  const colours = () => page.$$eval(".legend svg", (keys) => keys.map((key) => getComputedStyle(key).color));
  for (const theme of ["Light", "Dark"]) {
    await lab.press(`${theme} theme`);
    expect(new Set(await colours()).size).toBe(4);
  }
  await page.evaluate("localStorage.removeItem('shardlab-theme')");
  await lab.expectAccessible("compared");
});

test("a run pauses, steps, and outlives a hidden tab, a lost device and a reload", async () => {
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

  await lab.skipSamplesInMidRun();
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

  // A new worker has just resumed this run from storage, so the reload need only show it as it was.
  const [lastStep, lastLosses] = [await lab.step(), await lossesOf(lab)];
  await page.reload();
  await lab.untilStep(lastStep);
  expect([await lab.text("[role=status]"), await lossesOf(lab)]).toEqual(["Paused.", lastLosses]);
  await lab.untilNoWorkers();

  const name = `mini-mixtral-step-${lastStep}`;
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
  await expectAllListed(lab, "train", 0);
});

test("it trains in Firefox", async ({ onTestFinished }) => {
  const firefox = await launchFirefox();
  onTestFinished(() => firefox.close());
  const lab = await Visit.open(firefox, `${LAB_URL}#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=6`);
  await lab.runToEnd("Train");
  const [first, last] = await lossesOf(lab);
  expect(last).toBeLessThan(first - 0.5);
});

test("Diffuse trains, draws a prompt and plays its clips", async () => {
  // Guidance doubles the cost of a drawing. The grid always uses it, so the prompt goes without.
  const lab = await visit(
    `#/diffuse?recipe=mini-dit-video&trainer.steps=1&guidance=0&prompt=${encodeURIComponent(`red ${MARKUP}`)}`,
  );
  await lab.skipSamplesInMidRun();
  await lab.runToEnd("Train");
  await lab.page.setViewport({ width: 390, height: 900 });
  await lab.page.reload();
  await lab.press("Draw the grid");
  await lab.until("The grid", /red circle moving left.*Step 1/);
  await lab.press("Draw");
  await lab.until("Your prompt", `red ${MARKUP}Guidance 0, step 1The model has never seen "img"`);
  await lab.press("Next", "Denoising");
  await lab.until("Denoising", "Step 9 of 14");
  const widths = await lab.page.$$eval(".picture", (all) => all.map(({ clientWidth }) => clientWidth));
  expect(Math.min(...widths)).toBeGreaterThan(85);
  const frame = () => lab.page.$eval(".picture canvas", (canvas) => canvas.toDataURL());
  await expect.poll(frame).not.toBe(await frame());
  await lab.press("Hold the clips");
  await lab.expectAccessible("diffuse");
});

// BERT and T5 take the same path without the pictures, and lab-page.long.test.ts has them.
test("Qwen2.5-VL trains, and answers held-out prompts", async () => {
  const lab = await visit("#/train?recipe=mini-qwen-vl&trainer.steps=12");
  await lab.skipSamplesInMidRun();
  await lab.runToEnd("Train");
  await lab.until(".samples li:first-child", "Step 12");
  expect(await lab.text(".samples li:first-child b")).toMatch(/What (colour|shape)\?/);
  const areDrawn = await lab.page.$$eval(".samples li:first-child img", (all) =>
    all.map((one) => one.naturalWidth > 0),
  );
  expect(areDrawn).toEqual([true]);
  const losses = await lossesOf(lab);
  expect(losses[1]).toBeLessThan(losses[0] - 0.3);
  expect(await lab.text("[role=alert]")).toBe("");
  await lab.expectAccessible("mini-qwen-vl");
});

test("a tuning shows its progress, gives way to a pause, and is kept for the next run", async () => {
  const lab = await visit("#/train?recipe=mini-bert&trainer.steps=1&trainer.tune=true");
  await lab.skipSamplesInMidRun();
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
