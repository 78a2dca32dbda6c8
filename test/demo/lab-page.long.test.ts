import { readFileSync } from "node:fs";
import { gzipSync } from "fflate";
import { afterAll, expect, test } from "vitest";
import { launchBrowser } from "../support/browser.ts";
import { TEXT } from "../support/runs.ts";
import { LAB_URL, MARKUP, Visit } from "./visit.ts";

const browser = await launchBrowser();
afterAll(() => browser.close());

const visit = (hash = "", script = "") => Visit.open(browser, LAB_URL + hash, script);

const fixture = (path) => readFileSync(new URL(`../fixtures/${path}`, import.meta.url));

test.each(["", "#/course?page=zero"])("the first load of '%s' is small, and starts nothing", async (hash) => {
  const lab = await visit(hash);
  const urls = await lab.page.evaluate(() => performance.getEntriesByType("resource").map(({ name }) => name));
  const sizes = await Promise.all(
    [LAB_URL, ...urls].map(async (url) => gzipSync(await (await fetch(url)).bytes()).length),
  );
  const total = sizes.reduce((sum, size) => sum + size);
  if (process.env.SHARDLAB_DEBUG) console.log(`The first load is ${total} bytes, gzipped.`);
  expect(total).toBeLessThan(250_000);
  expect([lab.page.workers(), await lab.page.evaluate("crossOriginIsolated")]).toEqual([[], false]);
});

test("a dropped file is trained on, and its name stays text", async () => {
  const lab = await visit("#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=2");
  await lab.skipSamplesInMidRun();
  await lab.press("Dark theme");
  expect(await lab.page.evaluate("getComputedStyle(document.body).backgroundColor")).toBe("rgb(18, 22, 27)");
  await lab.drop({ "empty.txt": " " });
  await lab.until(".own-data .cause", /^empty.txt is empty/);
  expect(await lab.text("[role=status]")).toBe("Cannot train on empty.txt.");
  await lab.drop({ [`${MARKUP}.txt`]: TEXT });
  await lab.until(".drop", MARKUP);
  await lab.page.locator(".ask input[maxlength='64']").fill("café, меня");
  await lab.runToEnd("Train");
  await lab.until(".attended", /^café, меня$/);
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
  const lab = await visit("#/train?recipe=mini-llama&data.globalBatch=4&trainer.steps=1");
  await lab.skipSamplesInMidRun();
  await lab.drop({ "a.parquet": fixture("parquet/pairs-zstd.parquet"), "b.CSV": "input;output\r\n2+2;4\r\n3+3;6" });
  await lab.until(".own-data", /^my-data 2 files, [1-9].*needs a.parquet and b.CSV in a folder named my-data/s);
  expect(await lab.text(".command code")).toContain(" data.path=my-data ");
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
  // Other columns are another run too, until they are changed back.
  await lab.page.waitForSelector('[name="column-context"]');
  await lab.page.select('[name="column-context"]', "input");
  await lab.until(".transport .remark", "The data has changed");
  await lab.page.select('[name="column-context"]', "");
  await lab.until("[role=status]", "Finished");
  await lab.press("Reset");
  await lab.until(".kept label", /mini-llama, my-dataloss /);
});

test("columns are chosen for a refused file, and a prompt and its refusal stay with their cause", async () => {
  const lab = await visit("#/train?recipe=mini-t5&trainer.steps=1&question=for+T5");
  const { page } = lab;
  await lab.drop({ "a.csv": `ask,said\n${"Will you take some tea?,Yes please\n".repeat(20)}` });
  await lab.until(".own-data .cause", /^a.csv, line 2: the row has only/);
  await lab.expectAccessible("data-refused");
  await page.select('[name="column-prompt"]', "ask");
  await page.select('[name="column-completion"]', "said");
  await lab.until(".example", /source: Will you take some tea\?.*target: Yes please/);
  expect([await lab.text(".example mark"), await lab.text("[role=alert]")]).toEqual(["Yes please\\x00", ""]);
  expect(await lab.text(".command code")).toContain(" data.columns=prompt=ask,completion=said");

  await page.select('[name="recipe"]', "mini-bert");
  await lab.until(".example", /input: .*\[MASK\]/);
  expect(await page.$eval('[name="question"]', ({ value }) => value)).toBe("");
  await lab.press("Back to Moby-Dick");
  await page.type('[name="question"]', "the wh");
  await lab.press("Train", "Run");
  await lab.until('[aria-label="Samples"] [role=alert]', "The prompt has no [MASK]");
  await page.type('[name="question"]', "[MASK]le");
  await lab.press("Write");
  await lab.until(".samples", "the wh[MASK]le");
  expect(await lab.text("[role=alert]")).toBe("");
});

test("Fine-tune checks its examples against the base, with no GPU", async () => {
  const lab = await visit("#/finetune", "delete Navigator.prototype.gpu");
  await lab.press("Use the sailor's answers");
  await lab.until("Examples", /Arr!.*byte by byte until a model is loaded/s);
  await lab.drop({
    "config.json": fixture("llama/config.json"),
    "model.safetensors": fixture("llama/model.safetensors"),
  });
  await lab.until(".own-data", /no tokenizer/);
  await lab.page.select('[name="data.seqLength"]', "256");
  await lab.until("Examples", /Sequence length is 256, but this model was made for at most 64 tokens/);
  await lab.drop({ "rows.jsonl": fixture("llama/rows.jsonl") });
  await lab.until(".example samp", /^\d+ \d+/);
  await lab.expectAccessible("finetune-checked");
  await lab.untilNoWorkers();
});
