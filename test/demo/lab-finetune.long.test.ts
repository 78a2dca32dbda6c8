import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { unzipSync } from "fflate";
import { afterAll, expect, test } from "vitest";
import { bytes } from "../../demo/components/format.ts";
import { launchBrowser, servePage } from "../support/browser.ts";
import { CORS, makeTinyModel, serveHub, TOKEN } from "./tiny-hub.ts";
import { MARKUP, PATIENCE, Visit } from "./visit.ts";

const [site, browser, model] = await Promise.all([servePage("demo/index.html"), launchBrowser(), makeTinyModel()]);
const hub = serveHub(model);
afterAll(() => Promise.all([browser.close(), site.close(), hub.close()]));

const visit = (hash: string) => Visit.open(browser, site.url + hash, "globalThis.confirm = () => true");

const SIZE = bytes(Object.values(model).reduce((sum, { length }) => sum + length, 0));
const downloads = () => hub.requests.filter(({ path }) => path.includes("/resolve/"));

/** Every file that the lab keeps, with the text of the small ones. */
function storedBy({ page }: Visit): Promise<Record<string, string>> {
  return page.evaluate(async () => {
    const files = { localStorage: JSON.stringify([localStorage, sessionStorage]) };
    const walk = async (folder, path) => {
      for await (const [name, entry] of folder) {
        const file = entry.kind === "file" ? await entry.getFile() : await walk(entry, `${path}${name}/`);
        if (file) files[path + name] = file.size < 50_000 ? await file.text() : "";
      }
    };
    await walk(await navigator.storage.getDirectory(), "");
    return files;
  });
}

const storedModelFiles = async (lab: Visit) =>
  Object.keys(await storedBy(lab)).filter((path) => /\/models\//.test(path));

async function openAtHub(query: string): Promise<Visit> {
  const lab = await visit(`#/finetune?${query}`);
  await lab.unfold("Hub access");
  await lab.page.type('[name="endpoint"]', hub.url);
  return lab;
}

test("a hub model is sized, downloaded once and fine-tuned, and its adapter is PEFT's", async () => {
  hub.requests.length = 0;
  const lab = await openAtHub("model.from=hf://org/private&lora.rank=8&optim.lr=0.01&trainer.steps=30");
  const { page } = lab;
  await lab.until("[role=status]", "Needs a model and examples.");
  expect([hub.requests, page.workers()]).toEqual([[], []]);
  await lab.expectAccessible("finetune-empty");

  // By keyboard: Enter in the name's field looks it up, and then downloads it.
  await page.type('[name="token"]', TOKEN);
  await (await page.$('[name="model.from"]')).press("Enter");
  await lab.until("Base model", `Download ${SIZE}`);
  expect(downloads()).toEqual([]);
  await lab.expectAccessible("finetune-sized");
  await page.keyboard.press("Enter");
  await lab.until("Base model", /hf:\/\/org\/private is loaded.*up to 64 tokens, with a chat template/);
  const downloaded = downloads().length;

  await lab.press("Use the sailor's answers");
  await page.type('[name="prompt"]', MARKUP);
  await lab.press("Ask");
  await lab.until(".answers", /yoursBefore[^…]+AfterTrain first\.$/);
  await lab.expectAccessible("finetune-before");
  await lab.runToEnd("Train");
  await lab.until(".answers", /(After step 30.*){4}/s);
  const sides = await page.$$eval(".answers li", (all) =>
    all.map((item) => [...item.querySelectorAll("samp")].map(({ textContent }) => textContent)),
  );
  for (const [before, after] of sides) expect(after).not.toBe(before);
  expect(await lab.text(".answers h3")).toBe(
    `${MARKUP} yours | Which animal barks? held out | What is the opposite of wet? held out | How many months make a year? held out`,
  );
  expect(await page.$("img")).toBeNull();
  const losses = await lab.text(".legend b");
  const [before, , after] = losses.split(" | ").map(Number);
  expect(after).toBeLessThan(before - 0.5);
  expect(await lab.text(".command code")).toMatch(/train llama-lora model.from=hf:\/\/org\/private lora.rank=8 /);
  await lab.expectAccessible("finetune");

  await lab.press("Download the adapter");
  const zip = unzipSync(await lab.downloaded("llama-lora-step-30.zip"));
  const textOf = (name) => new TextDecoder().decode(zip[`llama-lora-step-30/${name}`]);
  expect(JSON.parse(textOf("adapter_config.json"))).toMatchObject({ peft_type: "LORA", r: 8 });
  const tensors = textOf("adapter_model.safetensors").match(/"[\w.]+\.weight"/g);
  expect(tensors).toContain('"base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"');
  expect(tensors.filter((name) => !name.includes("lora_"))).toEqual([]);

  expect(page.url()).not.toMatch(new RegExp(`${TOKEN}|${new URL(hub.url).port}`));
  expect(JSON.stringify(await storedBy(lab))).not.toContain(TOKEN);

  // A reload forgets the token, and keeps the model and the run.
  await page.reload();
  await lab.until(".legend b", losses);
  await lab.unfold("Hub access");
  expect(await page.$eval('[name="token"]', ({ value }) => value)).toBe("");
  await page.type('[name="endpoint"]', hub.url);
  await page.type('[name="token"]', TOKEN);
  await lab.press("Ask");
  await lab.until(".answers", "After step 30");
  expect((await lab.text(".answers samp")).split(" | ")).toEqual(sides[0]);
  expect(downloads().length).toBe(downloaded);

  await lab.unfold("In this browser");
  await lab.press("Delete", "Base model");
  await lab.until("[role=status]", "Needs a model.");
  await expect.poll(() => storedModelFiles(lab), PATIENCE).toEqual([]);
  await lab.untilNoWorkers();
});

test("a refusal is explained, and a download shows its progress and leaves nothing when stopped", async () => {
  const lab = await openAtHub("model.from=hf://org/private");
  lab.expectedError = /status of 401/;
  await lab.press("Look up");
  await lab.until("[role=alert]", /private or gated.*set the token under Hub access/);
  await lab.expectAccessible("finetune-refused");

  const start = (body) => {
    body.enqueue(model["model.safetensors"].slice(0, 100_000));
    setTimeout(() => body.enqueue(model["model.safetensors"].slice(100_000, 200_000)), 500);
  };
  hub.intercept = (_, { pathname }) =>
    pathname.endsWith(".safetensors") ? new Response(new ReadableStream({ start }), { headers: CORS }) : undefined;
  await lab.page.locator('[name="model.from"]').fill("org/tiny");
  await lab.press("Look up");
  await lab.press(`Download ${SIZE}`);
  await lab.until("Base model", /Downloading model.safetensors: [1-9]\d+ KiB of/);
  await lab.expectAccessible("finetune-downloading");
  await lab.press("Stop", "Base model");
  await expect.poll(() => storedModelFiles(lab).catch(String), PATIENCE).toEqual([]);
  hub.intercept = () => undefined;
  await lab.press(`Download ${SIZE}`);
  await lab.until("Base model", "hf://org/tiny is loaded");
});

test("a dropped model learns a dropped file in fp8, and its answers can be stopped", async ({ onTestFinished }) => {
  const lab = await visit("#/finetune?trainer.precision=fp8&trainer.steps=2");
  const drop = (files: Record<string, Uint8Array>) =>
    lab.page.evaluate(
      (entries) => {
        const dataTransfer = new DataTransfer();
        for (const [name, content] of entries) dataTransfer.items.add(new File([Uint8Array.fromBase64(content)], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
      },
      Object.entries(files).map(([name, content]) => [name, content.toBase64()]),
    );
  await drop({ "config.json": model["config.json"] });
  await lab.until("[role=alert]", /loadedmodel has no model.safetensors/);
  await drop(model);
  await lab.until("Base model", "model is loaded");
  const parent = await mkdtemp(join(tmpdir(), "shardlab-base-"));
  onTestFinished(() => rm(parent, { recursive: true }));
  await mkdir(join(parent, "my model/onnx"), { recursive: true });
  for (const [name, content] of Object.entries({ ...model, "onnx/config.json": "{}" }))
    await writeFile(join(parent, "my model", name), content);
  await (await lab.page.$('[aria-label="Base model"] [type=file]')).uploadFile(join(parent, "my model"));
  await lab.until("Base model", `my_model is loaded.${SIZE}`);
  const chat = (index) => [
    { role: "user", content: `<img src=${index}>` },
    { role: "assistant", content: "No." },
  ];
  const rows = Array.from({ length: 10 }, (_, index) => JSON.stringify({ messages: chat(index) }));
  await drop({ "chats.jsonl": new TextEncoder().encode(rows.join("\n")) });
  await lab.runToEnd("Train");
  await lab.press("Stop", "Answers");
  await lab.press("Ask the held-out prompts");
  await lab.until(".answers", /^<img src=9> held out.*After step 2/s);
  expect(await lab.page.$("img")).toBeNull();
});

test("one of Train's runs is a base, even once that run is deleted", async () => {
  const lab = await visit("#/train?data.globalBatch=4&trainer.steps=2&trainer.precision=bf16");
  await lab.runToEnd("Train");
  await lab.page.goto(`${site.url}#/finetune?trainer.steps=2`);
  await lab.unfold("In this browser");
  await lab.press("Use a copy");
  await lab.until("Base model", "mini-mixtral-step-2 is loaded");
  await lab.expectAccessible("finetune-kept");
  await lab.press("Train", "nav");
  await lab.press("Reset");
  await lab.press("Delete");
  await lab.until(".kept", /^$/);
  await lab.press("Fine-tune", "nav");
  await lab.press("Use the sailor's answers");
  await lab.runToEnd("Train");
  await lab.until(".answers", "After step 2");
  await lab.press("Download the adapter");
  const config = unzipSync(await lab.downloaded("llama-lora-step-2.zip"))["llama-lora-step-2/adapter_config.json"];
  expect(JSON.parse(new TextDecoder().decode(config)).base_model_name_or_path).toBe("mini-mixtral-step-2");
});
