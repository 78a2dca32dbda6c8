import { readFileSync } from "node:fs";
import { gzipSync } from "fflate";
import { afterAll, expect, test } from "vitest";
import { launchBrowser, servePage } from "../support/browser.ts";
import { TEXT } from "../support/runs.ts";
import { MARKUP, Visit } from "./visit.ts";

const [site, browser] = await Promise.all([servePage("demo/index.html"), launchBrowser()]);
afterAll(() => Promise.all([browser.close(), site.close()]));

const visit = (hash = "", script = "") => Visit.open(browser, site.url + hash, script);

test("the first load is small, and starts nothing", async () => {
  const lab = await visit();
  const urls = await lab.page.evaluate(() => performance.getEntriesByType("resource").map(({ name }) => name));
  const sizes = await Promise.all(
    [site.url, ...urls].map(async (url) => gzipSync(await (await fetch(url)).bytes()).length),
  );
  const total = sizes.reduce((sum, size) => sum + size);
  if (process.env.SHARDLAB_DEBUG) console.log(`The first load is ${total} bytes, gzipped.`);
  expect(total).toBeLessThan(250_000);
  expect([lab.page.workers(), await lab.page.evaluate("crossOriginIsolated")]).toEqual([[], false]);
});

test("a dropped file is trained on, and its name stays text", async () => {
  const lab = await visit("#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=2");
  const drop = (name, text) =>
    lab.page.evaluate(
      (file, content) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([content], file));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
      },
      name,
      text,
    );
  await lab.press("Dark theme");
  expect(await lab.page.evaluate("getComputedStyle(document.body).backgroundColor")).toBe("rgb(18, 22, 27)");
  await drop("empty.txt", " ");
  await lab.until(".drop", "empty.txt");
  await lab.press("Train", "Run");
  await lab.until(".cause", /^empty.txt is empty/);
  await drop(`${MARKUP}.txt`, TEXT);
  await lab.until(".drop", MARKUP);
  await lab.runToEnd("Train");
  expect(await lab.text(".command code")).toContain(`'data.path=${MARKUP}.txt'`);
  await lab.page.reload();
  await lab.until(".drop", MARKUP);
  expect([await lab.step(), await lab.page.$("img")]).toEqual([2, null]);

  // Another rate is another run, until it is changed back; more steps are the same run.
  await lab.page.select('[name="optim.lr"]', "0.02");
  await lab.until(".remark", "Earlier runs");
  await lab.page.select('[name="optim.lr"]', "0.006");
  await lab.until("[role=status]", "Finished");
  const steps = await lab.page.$('[name="trainer.steps"]');
  for (const _ of [1, 2]) await steps.press("ArrowUp");
  await lab.until(".facts", "2 of 4");
});

test("several files of rows are one dataset, which outlasts a reload", async () => {
  const lab = await visit("#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=2");
  const parquet = readFileSync(new URL("../fixtures/parquet/pairs-zstd.parquet", import.meta.url));
  await lab.page.evaluate(
    (bytes) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.parquet"));
      dataTransfer.items.add(new File(["input;output\r\n2+2;4\r\n3+3;6"], "b.CSV"));
      dispatchEvent(new DragEvent("drop", { dataTransfer }));
    },
    [...parquet],
  );
  await lab.until(".drop", /^2 files [1-9]/);
  const shown = await lab.text(".drop");
  await lab.runToEnd("Train");
  // A run that was stored before the lab had a Precision setting.
  await lab.page.evaluate(async () => {
    const shardlab = await (await navigator.storage.getDirectory()).getDirectoryHandle("shardlab");
    const [run] = await Array.fromAsync((await shardlab.getDirectoryHandle("train")).values());
    const file = await run.getFileHandle("experiment.json");
    const record = JSON.parse(await (await file.getFile()).text());
    delete record.settings["trainer.precision"];
    const stream = await file.createWritable();
    await stream.write(JSON.stringify(record));
    await stream.close();
  });
  await lab.page.reload();
  await lab.until(".drop", shown);
  await lab.press("Reset");
  await lab.until(".kept label", /mini-llama, 2 files, batch 4, steps 2$/);
});
