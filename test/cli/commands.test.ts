import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { stringify } from "yaml";
import { FolderStore } from "../../src/index.ts";
import { decodeImage } from "../../src/io/image/image.ts";
import { encodePng } from "../../src/io/image/picture.ts";
import { openSafetensors } from "../../src/io/tensors/safetensors.ts";
import { readJson } from "../../src/io/text/text.ts";
import { prepareRun } from "../../src/train/prepare.ts";
import { runCli, startCli } from "../support/cli.ts";
import { readMetrics, TEXT, TINY } from "../support/runs.ts";

/** Deno is held to Vulkan, and Vulkan is given no driver. */
const NO_ADAPTER = { DENO_WEBGPU_BACKEND: "vulkan", VK_ICD_FILENAMES: "/nonexistent", VK_DRIVER_FILES: "/nonexistent" };

// These models are tiny, and handing their dispatches to lavapipe's threads costs more than it saves.
vi.stubEnv("LP_NUM_THREADS", "0");

let folder: string;
let store: FolderStore;

beforeAll(async () => {
  folder = await Deno.makeTempDir({ prefix: "shardlab é " });
  store = new FolderStore(folder);
  const files = {
    "text.txt": TEXT,
    "tiny.yaml": stringify(TINY),
    "empty.txt": "",
    "pairs.csv": "a,b\nx,y",
    "ids.jsonl": '{"input_ids": [1, 2]}\n{"input_ids": [1, 999]}\n',
    "typo.json": '{"optim": {"weightdecay": 0}}',
    "wrong.yaml": "model:\n  layers: 2\n  hidden: abc\n",
    "broken.yaml": "optim:\n  lr: [1\n",
    "mine/notes.txt": "Keep me.",
    "mine/launches.json": '{"launches": ["Apollo 11"]}',
  };
  for (const [name, text] of Object.entries(files)) await store.write(name, new TextEncoder().encode(text));
});
afterAll(() => Deno.remove(folder, { recursive: true }));

async function json(...args: string[]) {
  const { code, stdout, stderr } = await runCli(folder, [...args, "--json"]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test("a run is trained, resumed, evaluated, exported and sampled", async () => {
  const { stdout } = await runCli(folder, ["train", "tiny.yaml", "trainer.steps=4", "--out", "my run"]);
  expect(stdout).toMatch(/A sample:\nThe .*layer 1( +\d+%){4}.*The run is in my run/s);
  const resumed = await json("train", "trainer.steps=6", "--out", "my run");
  expect((await readMetrics(store, "my run")).map(({ step }) => step)).toEqual([1, 2, 3, 4, 5, 6]);
  expect((await json("eval", "my run")).loss).toBeCloseTo(resumed.valLoss, 6);

  await json("export", "my run/checkpoints/step-6", "--out", "hf");
  const prompt = ["--prompt", "%s It", "--tokens", "9", "--seed", "3"];
  const { text, tokensPerSecond } = await json("generate", "hf", ...prompt);
  expect(tokensPerSecond).toBeGreaterThan(0);
  expect(text.startsWith("%s It")).toBe(true);
  expect((await json("generate", "my run", ...prompt)).text).toBe(text);
});

test("--trace writes two measured and two replayed lanes for each rank", async () => {
  const { bytesSent } = await json(
    "train",
    "tiny.yaml",
    "parallel.pp=2",
    "trainer.steps=2",
    "--out",
    "piped",
    "--trace",
    "t.json",
    "--trace-link",
    "0.001",
  );
  const { traceEvents, otherData } = JSON.parse(new TextDecoder().decode(await store.read("t.json")));
  const names = traceEvents.flatMap(({ args }) => args.name?.split(/[:,]/)[0] ?? []);
  const lanes = ["rank 0 (pp 0)", "rank 1 (pp 1)"].flatMap((rank) => [rank, `${rank} communication`]);
  expect(names).toEqual(["Measured", ...lanes, "Replayed", ...lanes]);
  const slices = traceEvents.filter(({ ph }) => ph === "X");
  const rows = Map.groupBy(slices, ({ tid }) => tid);
  expect(new Set(rows.keys())).toEqual(new Set([100, 101, 200, 201, 1100, 1101, 1200, 1201]));
  // At 0.001 GB/s, a byte takes a microsecond.
  for (const { dur, args } of rows.get(1200)) expect(Math.abs(dur - args.bytes)).toBeLessThanOrEqual(1);
  expect(otherData).toMatchObject({ replayedLink: { gbPerSecond: 0.001 }, layout: { pp: 2 } });
  // Without overlap, a rank computes nothing while it sends.
  for (const share of [otherData.measuredExposedShare, otherData.replayedExposedShare]) expect(share).toBeCloseTo(1, 1);
  for (const [tid, row] of rows) {
    expect(new Set(row.map(({ cat }) => cat === "transfer"))).toEqual(new Set([tid > 1000]));
    expect(row.some(({ name }) => name === (tid > 1000 ? "send" : "backward 3"))).toBe(true);
    for (const [index, { ts }] of row.slice(1).entries())
      expect(ts).toBeGreaterThanOrEqual(row[index].ts + row[index].dur);
  }
  const sentByFirst = slices.filter(({ pid, args }) => pid === 1 && args.rank === 0).map(({ args }) => args.bytes);
  expect(sentByFirst.reduce((sum, bytes) => sum + bytes)).toBe(2 * bytesSent);
});

test.each(["SIGINT", "SIGHUP"])("%s saves a checkpoint", async (signal) => {
  const child = startCli(folder, ["train", "tiny.yaml", "trainer.steps=100000", "--out", signal, "--json"]);
  for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
    if (text.includes("step 1/")) child.kill(signal);
  }
  const { step } = await new Response(child.stdout).json();
  expect((await child.status).code).toBe(0);
  expect(await store.list(`${signal}/checkpoints`)).toEqual([`step-${step}`]);
});

test("recipes lists what train takes, and a dry run writes nothing", async () => {
  for (const { name, recipe } of await json("recipes")) {
    // Those that need a trained model or the hub are tested elsewhere, and test/recipes prepares the scaled ones.
    if ("from" in recipe.model || recipe.data.tokenizer || recipe.parallel) continue;
    const data = ["dit", "qwen-vl"].includes(recipe.model.type) ? [] : ["data.path=text.txt"];
    const overrides = Object.fromEntries(data.map((word) => word.split("=")));
    expect((await prepareRun(store, recipe, overrides)).recipe.format, name).toBe(1);
  }
  const { stdout, stderr } = await runCli(folder, [
    "train",
    "mini-llama",
    "data.path=pairs.csv",
    "data.columns=prompt=a,completion=b",
    "--dry-run",
  ]);
  expect([JSON.parse(stdout).format, stderr]).toEqual([1, expect.stringContaining("\nx⟦y\\x00⟧")]);
  expect(await store.stat("runs")).toBeUndefined();
});

test.each([
  ["train data.path=missing.txt", "missing.txt does not exist"],
  ["train data.path=empty.txt", "empty.txt is empty"],
  ["train data.path=ids.jsonl", /ids\.jsonl.*2.*999/],
  [
    "train typo.json",
    'typo.json, line 1: "optim.weightdecay" is not a recipe field. Did you mean "optim.weightDecay"?',
  ],
  ["train broken.yaml", /broken\.yaml: .*line 3/],
  ["train wrong.yaml", 'wrong.yaml, line 3: model.hidden is "abc"'],
  ["train mini-mixtrel", 'Did you mean "mini-mixtral"?'],
  ["train llama-shakespeare", "data.path has no value"],
  ["train --out mine", "mine exists and is not a run folder"],
  ["train --trace-link 25", "needs --trace FILE"],
  ["train --trace t.json --trace-link fast", '--trace-link is "fast", but must be a number of GB/s above 0'],
  ["eval mine", "mine has no recipe.json"],
  ["generate mine", "--prompt"],
  ["kernels mini-bert --pass decode --out shaders", "A bert does not write token by token"],
  ["kernels tiny.yaml --out mine", "launches.json would be overwritten"],
])("%s is bad input", async (line, message) => {
  const { code, stdout, stderr } = await runCli(folder, line.split(" "));
  expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
  expect(stderr).toMatch(message);
  expect(stderr.trim().split("\n")).toHaveLength(1);
});

test("kernels needs no adapter and no data, and replaces only its own files", async () => {
  await store.write("shaders/mine.wgsl", new TextEncoder().encode("// Keep me."));
  const write = async (...flags: string[]) => {
    const args = ["kernels", "tiny.yaml", "data.path=missing.txt", ...flags, "--out", "shaders", "--json"];
    const { code, stdout, stderr } = await runCli(folder, args, { ...NO_ADAPTER, SHARDLAB_CLASS: "apple" });
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  expect(await write("--class", "software")).toMatchObject({ class: "software", pass: "train" });
  const decode = await write("--pass", "decode");
  const { launches } = await readJson(store, "shaders/launches.json");
  expect(decode).toMatchObject({ class: "apple", launches });
  expect(launches).toContainEqual({ kernel: "sample-pick", shader: "sample-pick.wgsl", threads: 1, flops: 0 });
  const wanted = new Set(["launches.json", "mine.wgsl", ...launches.map(({ shader }) => shader)]);
  expect(new Set(await store.list("shaders"))).toEqual(wanted);
});

test("with no adapter, the run fails and says what to install", async () => {
  const { code, stderr } = await runCli(folder, ["train", "tiny.yaml"], NO_ADAPTER);
  expect(code).toBe(1);
  expect(stderr).toMatch(/^error: No WebGPU adapter was found.*npm run setup/m);
});

test("a DiT is trained on a folder of images, and sampled", async () => {
  const square = (grey) => ({ width: 9, height: 11, frames: [new Uint8Array(4 * 99).fill(grey)] });
  await store.write("pictures/dark/a.PNG", await encodePng(square(30)));
  await store.write("pictures/light/b.png", await encodePng(square(220)));
  await store.write("pictures/light/torn.png", (await encodePng(square(220))).subarray(0, 50));
  const tiny = ["model.layers=1", "model.hidden=16", "data.imageSize=8", "data.globalBatch=2", "trainer.steps=2"];
  const { stdout, stderr } = await runCli(folder, ["train", "mini-dit", "data.path=pictures", ...tiny, "--out", "dit"]);
  expect(stderr).toMatch(/warning: .*torn\.png/);
  expect(stdout).toContain("dit/previews/step-2.png");

  const draw = ["sample", "dit", "--prompt", "dark", "--prompt", "light", "--count", "3", "--steps", "2"];
  expect(await json(...draw, "--out", "grid.png")).toMatchObject({ count: 6, frames: 1, height: 8, width: 8 });
  expect(await decodeImage(await store.read("grid.png"))).toMatchObject({ width: 2 * 66 - 2, height: 3 * 66 - 2 });
  await json(...draw, "--size", "2x4x8", "--out", "latents.safetensors");
  expect((await openSafetensors(store, "latents.safetensors")).shapes.get("latents")).toEqual([6, 3, 2, 4, 8]);
  expect(await runCli(folder, [...draw, "--out", "grid.jpg"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("must end in .png"),
  });
  expect(await runCli(folder, [...draw, "--base", "--out", "grid.png"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("no LoRA adapter"),
  });
});
