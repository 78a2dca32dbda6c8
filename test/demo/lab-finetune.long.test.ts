import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GGMLQuantizationType, gguf } from "@huggingface/gguf";
import { unzipSync } from "fflate";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { bytes } from "../../demo/components/format.ts";
import { launchBrowser } from "../support/browser.ts";
import { CORS, makeTinyModel, serveHub, TOKEN } from "./tiny-hub.ts";
import { LAB_URL, MARKUP, PATIENCE, Visit } from "./visit.ts";

const [browser, model] = await Promise.all([launchBrowser(), makeTinyModel()]);
const encode = (text: string) => new TextEncoder().encode(text);
const hub = serveHub(model, {
  gguf: { "model.gguf": encode("weights") },
  pickled: { "config.json": model["config.json"], "pytorch_model.bin": encode("weights") },
  mamba: { ...model, "config.json": encode('{"model_type": "mamba"}') },
});
afterAll(() => Promise.all([browser.close(), hub.close()]));

const visit = (hash: string) => Visit.open(browser, LAB_URL + hash, "globalThis.confirm = () => true");

const SIZE = bytes(Object.values(model).reduce((sum, { length }) => sum + length, 0));
const COMMIT = hub.commit.slice(0, 7);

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

const listedModels = ({ page }: Visit) =>
  page.$$eval(".models [data-folder]", (all) => all.map(({ dataset }) => dataset.folder));

async function downloadAdapter(lab: Visit, step: number) {
  await lab.page.evaluate(() => void Object.assign(globalThis, { downloads: {} }));
  // A click could miss, since the button moves when a panel above it changes.
  const enabled = 'button[aria-disabled="false"]::-p-text(Download the adapter)';
  await (await lab.page.waitForSelector(enabled, { timeout: PATIENCE.timeout })).press("Enter");
  const zip = unzipSync(await lab.downloaded(`llama-lora-step-${step}.zip`));
  const textOf = (name) => new TextDecoder().decode(zip[`llama-lora-step-${step}/${name}`]);
  return { zip, textOf, config: JSON.parse(textOf("adapter_config.json")) };
}

/** By keyboard. Hugging Face's reader gives the file's metadata and its tensors. */
async function downloadGguf(lab: Visit, step: number, dtype: string) {
  const select = await lab.page.$('[aria-label="Run"] select');
  await select.select(dtype);
  await select.focus();
  await lab.page.keyboard.down("Shift");
  await lab.page.keyboard.press("Tab");
  await lab.page.keyboard.up("Shift");
  await lab.page.keyboard.press("Enter");
  const content = await lab.downloaded(`llama-lora-step-${step}-${dtype}.gguf`);
  const { metadata, tensorInfos, tensorDataOffset } = await gguf(`${LAB_URL}model.gguf`, {
    fetch: async () => new Response(content),
  });
  const values = tensorInfos.find(({ name }) => name === "blk.0.attn_v.weight");
  return { metadata, dtype: values.dtype, data: content.slice(Number(tensorDataOffset + values.offset)).buffer };
}

async function openAtHub(query: string): Promise<Visit> {
  const lab = await visit(`#/finetune?${query}`);
  await lab.unfold("Hub access");
  await lab.page.type('[name="endpoint"]', hub.url);
  return lab;
}

test("a hub model is pinned, downloaded once and fine-tuned, and its adapter outlasts both it and the hub", async () => {
  hub.requests.length = 0;
  const lab = await openAtHub("model.from=hf://org/private&lora.rank=8&optim.lr=0.01&trainer.steps=10");
  const { page } = lab;
  await lab.until("[role=status]", "Needs a model and examples.");
  expect([hub.requests, page.workers()]).toEqual([[], []]);
  await lab.expectAccessible("finetune-empty");

  // By keyboard: Enter in the name's field looks it up, and then downloads it.
  await page.type('[name="token"]', TOKEN);
  await (await page.$('[name="model.from"]')).press("Enter");
  await lab.until("Base model", `Download ${SIZE}`);
  expect(hub.cdn.requests).toEqual([]);
  await lab.expectAccessible("finetune-sized");
  await page.keyboard.press("Enter");
  await lab.until("Base model", RegExp(`hf://org/private@${COMMIT} is loaded.*up to 64 tokens, with a chat template`));
  expect(hub.cdn.requests).toContainEqual(expect.objectContaining({ path: "/private/model.safetensors" }));
  expect(hub.cdn.requests.filter(({ token }) => token)).toEqual([]);
  hub.requests.length = 0;

  await lab.press("Use the sailor's answers");
  await page.type('[name="prompt"]', MARKUP);
  await lab.press("Ask");
  await lab.until(".answers", /yoursBefore[^…]+AfterTrain first\.$/);
  await lab.expectAccessible("finetune-before");
  await lab.runToEnd("Train");
  await lab.until(".answers", /(After step 10.*){4}/s);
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
  expect(await lab.text(".command code")).toContain(
    `train llama-lora 'model.from=hf://org/private@${hub.commit}' lora.rank=8 `,
  );
  await lab.expectAccessible("finetune");

  const { zip, textOf, config } = await downloadAdapter(lab, 10);
  expect(config).toMatchObject({
    peft_type: "LORA",
    r: 8,
    base_model_name_or_path: "org/private",
    revision: hub.commit,
  });
  expect(textOf("tokenizer.json")).toContain('"model"');
  const tensors = textOf("adapter_model.safetensors").match(/"[\w.]+\.weight"/g);
  expect(tensors).toContain('"base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"');
  expect(tensors.filter((name) => !name.includes("lora_"))).toEqual([]);

  const quantized = await downloadGguf(lab, 10, "q8_0");
  expect(quantized.dtype).toBe(GGMLQuantizationType.Q8_0);
  expect(quantized.metadata).toMatchObject({
    "general.architecture": "llama",
    "tokenizer.chat_template": new TextDecoder().decode(model["chat_template.jinja"]),
  });
  // The adapter is merged in: the first weight of the values' projection is W + (alpha / r) B A.
  const first = (file: Uint8Array, name: string) => {
    const start = 8 + new DataView(file.buffer, file.byteOffset).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(file.subarray(8, start)));
    const { data_offsets } = header[Object.keys(header).find((key) => key.endsWith(`0.self_attn.v_proj.${name}`))];
    return new Float32Array(file.slice(start + data_offsets[0], start + data_offsets[1]).buffer);
  };
  const [a, b] = ["A", "B"].map((part) =>
    first(zip["llama-lora-step-10/adapter_model.safetensors"], `lora_${part}.weight`),
  );
  const change =
    (config.lora_alpha / 8) * b.subarray(0, 8).reduce((sum, value, k) => sum + value * a[(k * a.length) / 8], 0);
  const [merged] = new Float32Array((await downloadGguf(lab, 10, "f32")).data, 0, 1);
  expect(Math.abs(change)).toBeGreaterThan(1e-4);
  expect(merged).toBeCloseTo(first(model["model.safetensors"], "weight")[0] + change, 6);

  expect(page.url()).not.toMatch(new RegExp(`${TOKEN}|${new URL(hub.url).port}`));
  expect(JSON.stringify(await storedBy(lab))).not.toContain(TOKEN);

  // A reload forgets the token, and keeps the model and the run, which do not need it.
  await page.reload();
  await lab.until(".legend b", losses);
  await lab.unfold("Hub access");
  expect(await page.$eval('[name="token"]', ({ value }) => value)).toBe("");
  await lab.press("Ask");
  await lab.until(".answers", "After step 10");
  expect((await lab.text(".answers samp")).split(" | ")).toEqual(sides[0]);
  await page.type('[name="system"]', "It is a way I have of");
  await lab.press("Ask");
  await lab.until(".answers li:first-child", /System message: It is a way I have of.*After step 10/s);
  expect((await lab.text(".answers li:first-child samp")).split(" | ")).not.toEqual(sides[0]);

  await lab.unfold("In this browser");
  await lab.press("Delete", "Base model");
  await lab.until("[role=status]", "Needs a model.");
  await expect.poll(() => storedModelFiles(lab), PATIENCE).toEqual([]);
  expect((await downloadAdapter(lab, 10)).zip).toEqual(zip);
  expect(hub.requests).toEqual([]);
  await lab.untilNoWorkers();
});

test("a conversation has a system message, carries its KV cache over, and follows the training", async () => {
  const lab = await visit("#/finetune?optim.lr=0.01&trainer.steps=2");
  const { page } = lab;
  const config = { ...JSON.parse(new TextDecoder().decode(model["config.json"])), max_position_embeddings: 256 };
  await lab.drop({ ...model, "config.json": JSON.stringify(config) });
  await lab.until("Base model", "model is loaded");
  await lab.press("Use the sailor's answers");
  await lab.until("[role=status]", "Ready.");
  /** By keyboard, which stays in the message's field. It gives the cached tokens and the prompt's. */
  const say = async (text: string, turn: number) => {
    await page.keyboard.type(`${text}\n`);
    await lab.until(".turns", RegExp(`(KV cache.*){${turn}}`, "s"));
    const [, cached, prompt] = /held (\d+) of the prompt's (\d+)/.exec(await lab.text(".answer:last-child"));
    return [Number(cached), Number(prompt)];
  };
  await page.type('[aria-label="Conversation"] [name="system"]', "Be brief.");
  await page.keyboard.press("Tab");
  const first = `Be brief.\nQ: ${MARKUP}\nA:`.length;
  expect(await say(MARKUP, 1)).toEqual([0, first]);
  const [cached, prompt] = await say("Why?", 2);
  // The template ends an answer with one token, and the model has a token for each byte.
  expect(prompt).toBe(first + 32 + 1 + "Q: Why?\nA:".length);
  expect(cached).toBeGreaterThanOrEqual(first - 1);
  expect(await lab.text(".question p")).toBe(`${MARKUP} | Why?`);
  expect(await page.$("img")).toBeNull();

  await lab.press("Step", "Run");
  await lab.until("[role=status]", "Paused.");
  await page.focus('[aria-label="Conversation"] form input');
  expect((await say("And now?", 3))[0]).toBe(0);
  expect(await lab.text(".answer b")).toMatch(/before training.*before training.*after step 1$/);
  await lab.expectAccessible("finetune-conversation");
  await lab.press("Start again");
  await lab.until(".turns", /^$/);

  // After a reload the model must load first, so Stop comes before any answer, and the message goes back.
  await page.reload();
  await lab.until("[role=status]", "Paused.");
  await page.type('[aria-label="Conversation"] form input', "Who?");
  await lab.press("Send");
  await lab.press("Stop", "Conversation");
  await lab.until("Conversation", "Talk to the model");
  expect(await page.$eval('[aria-label="Conversation"] form input', ({ value }) => value)).toBe("Who?");
});

test("a refusal is explained, a stopped download leaves nothing, and a run and a download go on side by side", async () => {
  const lab = await openAtHub("model.from=hf://org/private&trainer.steps=100000");
  lab.expectedError = /status of 401/;
  const lookUp = async (name: string) => {
    await lab.page.locator('[name="model.from"]').fill(name);
    expect(await lab.text("[role=alert]")).toBe("");
    await lab.press("Look up");
  };
  await lab.press("Look up");
  await lab.until("form + [role=alert]", /private or gated.*set the token under Hub access/);
  await lab.expectAccessible("finetune-refused");
  for (const [name, fault] of [
    ["gguf", "has no config.json"],
    ["pickled", "only pickled weights"],
    ["mamba", '"mamba" is not implemented'],
  ]) {
    await lookUp(`org/${name}`);
    await lab.until("form + [role=alert]", fault);
    expect(await lab.text("Base model")).not.toMatch(/Found|plugin/);
  }

  // The weights stop part of the way, until the test lets them go on.
  const [weights, gate] = [model["model.safetensors"], Promise.withResolvers()];
  async function* slowly() {
    yield weights.slice(0, 100_000);
    await new Promise((resolve) => setTimeout(resolve, 500));
    yield weights.slice(100_000, 200_000);
    await gate.promise;
    yield weights.slice(200_000);
  }
  hub.cdn.intercept = () => new Response(ReadableStream.from(slowly()), { headers: CORS });
  onTestFinished(() => {
    gate.resolve();
    hub.cdn.intercept = () => undefined;
  });
  await lookUp("huggingface.co/org/tiny/tree/main");
  await lab.press(`Download ${SIZE}`);
  await lab.until("Base model", /Downloading model.safetensors: [1-9]\d+ KiB of/);
  await lab.expectAccessible("finetune-downloading");
  await lab.press("Stop", "Base model");
  await expect.poll(() => storedModelFiles(lab).catch(String), PATIENCE).toEqual([]);

  await lab.drop(model);
  await lab.until("Base model", "model is loaded");
  await lab.press("Use the sailor's answers");
  await lab.page.type('[name="prompt"]', "Who?");
  await lab.press("Look up");
  await lab.press(`Download ${SIZE}`);
  await lab.press("Train", "Run");
  await lab.untilStep(1);
  gate.resolve();
  await lab.until("Base model", `hf://org/tiny@${COMMIT} is in this browser`);
  await lookUp("org/gguf");
  await lab.until("[role=alert]", "has no config.json");
  expect(await lab.text("[role=status]")).toBe("Training…");
  await lookUp("org/tiny");
  await lab.press("Use it");
  await lab.until("Base model", `hf://org/tiny@${COMMIT} is loaded`);
  expect(await lab.page.$eval('[name="prompt"]', ({ value }) => value)).toBe("");
});

test("a folder's model learns a dropped file in fp8, and is known by its contents", async () => {
  const lab = await visit("#/finetune?trainer.precision=fp8&trainer.steps=1");
  await lab.drop({ "config.json": model["config.json"] });
  await lab.until("p + [role=alert]", /loadedmodel has no model.safetensors/);
  const parent = await mkdtemp(join(tmpdir(), "shardlab-base-"));
  onTestFinished(() => rm(parent, { recursive: true }));
  await mkdir(join(parent, "Mon modèle/onnx"), { recursive: true });
  for (const [name, content] of Object.entries({ ...model, "onnx/config.json": "{}" }))
    await writeFile(join(parent, "Mon modèle", name), content);
  await (await lab.page.$('[aria-label="Base model"] [type=file]')).uploadFile(join(parent, "Mon modèle"));
  await lab.until("Base model", `Mon modèle is loaded.${SIZE}`);
  await Promise.all([new Promise((resolve) => lab.page.once("workercreated", resolve)), lab.drop(model)]);
  await lab.untilNoWorkers();
  await lab.until("Base model", "Mon modèle is loaded");
  expect(await listedModels(lab)).toHaveLength(1);
  const chat = (index) => [
    { role: "user", content: `<img src=${index}>` },
    { role: "assistant", content: "No." },
  ];
  const rows = Array.from({ length: 10 }, (_, index) => JSON.stringify({ messages: chat(index) }));
  await lab.drop({ "chats.jsonl": new TextEncoder().encode(rows.join("\n")) });
  await lab.runToEnd("Train");
  await lab.press("Stop", "Answers");
  await lab.press("Ask the held-out prompts");
  await lab.until(".answers", /^<img src=9> held out.*After step 1/s);
  expect(await lab.page.$("img")).toBeNull();

  // What an interrupted load and a damaged model leave is listed too.
  await lab.page.evaluate(async () => {
    const lab = await (await navigator.storage.getDirectory()).getDirectoryHandle("shardlab");
    for (const [id, name] of [
      ["1-a", "weights"],
      ["2-b", "model.json"],
    ]) {
      const folder = await (await lab.getDirectoryHandle("models")).getDirectoryHandle(id, { create: true });
      await new Blob(["{".repeat(700)])
        .stream()
        .pipeTo(await (await folder.getFileHandle(name, { create: true })).createWritable());
    }
  });
  await lab.unfold("In this browser");
  await lab.until('[data-folder="models/1-a"]', /700 B.*interrupted/);
  await lab.until('[data-folder="models/2-b"]', /700 B.*damaged/);
  await lab.expectAccessible("finetune-kept");
  for (const folder of await listedModels(lab)) {
    await lab.press("Delete", `[data-folder="${folder}"]`);
    await expect.poll(() => listedModels(lab), PATIENCE).not.toContain(folder);
  }
  expect(await storedModelFiles(lab)).toEqual([]);
  await lab.until("Base model", "Mon modèle is not in this browser");
  expect((await downloadAdapter(lab, 1)).config.base_model_name_or_path).toBe("Mon modèle");
  await lab.press("Download GGUF");
  await lab.until("[role=alert]", /No GGUF file was made.*Load that model again under Base model/);

  // The same files bring the run back, even under another name.
  await lab.drop(model);
  await lab.until("[role=status]", "Finished.");
  await lab.until("[role=alert]", /^$/);
  expect((await downloadGguf(lab, 1, "f16")).dtype).toBe(GGMLQuantizationType.F16);
  await lab.press("Ask the held-out prompts");
  await lab.until(".answers", "After step 1");
});

test("one of Train's runs is a base, even once that run is deleted", async () => {
  const lab = await visit("#/train?data.globalBatch=4&trainer.steps=1&trainer.precision=bf16");
  await lab.skipSamplesInMidRun();
  await lab.runToEnd("Train");
  await lab.page.goto(`${LAB_URL}#/finetune?trainer.steps=1`);
  await lab.unfold("In this browser");
  await lab.press("Use a copy");
  await lab.until("Base model", "mini-mixtral-step-1 is loaded");
  await lab.press("Train", "nav");
  await lab.press("Reset");
  await lab.press("Delete");
  await lab.until(".kept", /^$/);
  await lab.press("Fine-tune", "nav");
  await lab.press("Use the sailor's answers");
  await lab.runToEnd("Train");
  await lab.until(".answers", "After step 1");
  await lab.press("Stop", "Answers");
  expect((await downloadAdapter(lab, 1)).config.base_model_name_or_path).toBe("mini-mixtral-step-1");

  await lab.page.type('[name="system"]', "Be brief.");
  await lab.page.type('[name="prompt"]', "Who?");
  await lab.until("Answers", "Ask the held-out prompts");
  await lab.press("Ask");
  await lab.until('[aria-label="Answers"] [role=alert]', "no chat template, so it takes no system message");
  await lab.page.locator('[name="system"]').fill(" ");
  await lab.until("[role=alert]", /^$/);
  await lab.page.type('[aria-label="Conversation"] form input', "Hello\n");
  await lab.until('[aria-label="Conversation"] [role=alert]', /no chat template.*Use Ask to continue a text/);
});
