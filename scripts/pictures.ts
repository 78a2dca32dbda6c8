/**
 * Takes the docs' pictures of the lab, as screenshots of the lab's production build while it really trains.
 *
 *   deno run -A scripts/pictures.ts [NAME ...]
 *
 * Each goes to docs/images/NAME.png. With no names it takes them all. The lab's font is Inter, so install that first.
 */
import { writeFile } from "node:fs/promises";
import process from "node:process";
import { decode, encode } from "fast-png";
import type { Page } from "puppeteer-core";
import { launchBrowser, servePage } from "../test/support/browser.ts";

type Settings = Record<string, string | number | boolean>;

const PATIENCE = { timeout: 300_000, polling: 200 };

const ONE_RANK = { recipe: "mini-llama", "parallel.tp": 1, "parallel.pp": 1, microBatches: 1, "trainer.steps": 1 };
const REPLICAS = { ...ONE_RANK, "parallel.dp": 4 };
/** Ranks on one device compile each kernel once, and a replay does not depend on the transport. */
const QUICK_TO_START = { "parallel.transport": "shared" };

/** Each sets the Shard view up, and gives the selector of the panels to take, or nothing for the top of the page. */
const PICTURES: Record<string, (page: Page) => Promise<string | undefined>> = {
  async schedules(page) {
    await show(page, { ...ONE_RANK, "parallel.pp": 4, microBatches: 8 });
    return ".schedules";
  },
  "overlap-ddp": (page) => compareOverlap(page, REPLICAS),
  "overlap-fsdp": (page) => compareOverlap(page, { ...REPLICAS, "parallel.shard": "full" }),
  async "zero-stages"(page) {
    // Short sequences keep the activations from dwarfing what the stages shard.
    const small = { ...REPLICAS, "model.layers": 8, "data.seqLength": 32, microBatches: 2 };
    for (const shard of ["none", "optimizer", "gradients", "full"]) {
      await run(page, { ...small, "parallel.shard": shard }, ".timeline");
    }
    return panel("Layouts so far");
  },
  async context(page) {
    const long = { ...ONE_RANK, "parallel.cp": 2, "model.layers": 2, "data.seqLength": 256, "data.globalBatch": 2 };
    const copies: string[] = [];
    for (const context of ["ring", "ulysses"]) {
      await run(
        page,
        { ...long, ...QUICK_TO_START, "parallel.context": context },
        `${panel("On a slow link")} .timeline`,
      );
      copies.push(await copyOf(page, `parallel.context=${context}`));
    }
    await page.$eval(".results", (results, html) => results.insertAdjacentHTML("afterbegin", html), copies.join(""));
    return ".copy";
  },
  async transports(page) {
    const mesh = { "parallel.tp": 2, "parallel.pp": 4, "parallel.dp": 8, "data.seqLength": 32, "trainer.steps": 1 };
    await run(page, { ...ONE_RANK, ...mesh });
    // Seen from higher up, the ranks hide fewer of each other.
    await page.focus(".mesh");
    for (let turn = 0; turn < 2; turn++) await page.keyboard.press("ArrowDown");
    await page.$eval(".mesh", (element) => (element as HTMLElement).blur());
    await goToMessage(page, "data group");
    return `${panel("Run")}, ${panel("The mesh")}`;
  },
  async "lab-shard"(page) {
    await run(page, { "parallel.schedule": "zero-bubble", "trainer.steps": 3 });
    await goToMessage(page, "backward pass");
    return undefined;
  },
  async "lab-train"(page) {
    await page.click('nav a[href^="#/train"]');
    await page.waitForSelector(panel("Samples"));
    await page.click(".primary");
    await page.waitForFunction(() => (document.querySelector("progress")?.value ?? 0) >= 160, PATIENCE);
    return `.masthead, ${panel("Experts")}`;
  },
};

function panel(title: string): string {
  return `section[aria-label="${title}"]`;
}

/** Only the address's fragment changes, so the page keeps its earlier measurements. */
async function show(page: Page, settings: Settings): Promise<void> {
  const query = new URLSearchParams(Object.entries(settings).map(([key, value]) => [key, String(value)]));
  await page.evaluate(async (hash) => {
    const changed = new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    location.hash = hash;
    await changed;
  }, `#/shard?${query}`);
  await page.waitForSelector(".schedules");
  await redrawn(page);
}

/** Runs a layout to its end, or only until the page has an element that matches `enough`. */
async function run(page: Page, settings: Settings, enough?: string): Promise<void> {
  await show(page, settings);
  await page.click(".primary");
  const isOver = (selector?: string): boolean =>
    document.querySelector("[role=alert]") !== null ||
    (selector !== undefined && document.querySelector(selector) !== null) ||
    document.querySelector("[role=status]")?.textContent === "Finished.";
  await page.waitForFunction(isOver, PATIENCE, enough);
  const problem = await page.evaluate(() => document.querySelector("[role=alert]")?.textContent);
  if (problem) throw new Error(`The lab could not run ${JSON.stringify(settings)}: ${problem}`);
  await redrawn(page);
}

/** A canvas is drawn in the frame after the one that gave it its size. */
function redrawn(page: Page): Promise<unknown> {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 6; frame++) await new Promise(requestAnimationFrame);
  });
}

async function compareOverlap(page: Page, layout: Settings): Promise<string> {
  const [slowLink, settings] = [panel("On a slow link"), { ...layout, ...QUICK_TO_START }];
  await run(page, settings, `${slowLink} .timeline`);
  await run(page, { ...settings, "parallel.overlap": true }, `${slowLink} .timeline + .timeline`);
  return slowLink;
}

/** The lab shows one layout at a time. This keeps the present one's slow replay and traffic, to show beside another's. */
function copyOf(page: Page, title: string): Promise<string> {
  return page.evaluate(
    (heading, slowLink) => {
      const original = document.querySelector(slowLink) as HTMLElement;
      const copy = original.cloneNode(true) as HTMLElement;
      const pixels = (original.querySelector("canvas") as HTMLCanvasElement).toDataURL();
      (copy.querySelector("canvas") as HTMLElement).outerHTML = `<img src="${pixels}" style="display: block">`;
      (copy.querySelector("h2") as HTMLElement).textContent = heading;
      copy
        .querySelector(".row")
        ?.replaceWith(document.querySelector('[aria-label="Bytes by collective"]')?.cloneNode(true) ?? "");
      copy.classList.add("copy");
      copy.ariaLabel = heading;
      return copy.outerHTML;
    },
    title,
    panel("On a slow link"),
  );
}

/** Steps the mesh to the first message whose description has these words. */
async function goToMessage(page: Page, words: string): Promise<void> {
  await page.$eval(
    `${panel("The mesh")} .stepper`,
    async (stepper, wanted) => {
      const slider = stepper.querySelector("input") as HTMLInputElement;
      for (let index = 0; index <= Number(slider.max) && !stepper.textContent?.includes(wanted); index++) {
        slider.valueAsNumber = index;
        slider.dispatchEvent(new Event("input"));
        await new Promise((resolve) => setTimeout(resolve));
      }
    },
    words,
  );
}

/** The rectangle around the elements that match. Without a selector, it is the page down to its first timelines. */
function boundsOf(page: Page, selector?: string): Promise<Record<"x" | "y" | "width" | "height", number>> {
  return page.$$eval(
    selector ?? `.masthead, ${panel("One step, rank by rank")}`,
    (nodes, margin) => {
      const boxes = nodes.map((node) => node.getBoundingClientRect());
      const left = Math.max(0, Math.min(...boxes.map((box) => box.left)) + scrollX - margin);
      const top = Math.max(0, Math.min(...boxes.map((box) => box.top)) + scrollY - margin);
      const right = Math.max(...boxes.map((box) => box.right)) + scrollX + margin;
      const bottom = Math.max(...boxes.map((box) => box.bottom)) + scrollY + margin;
      return {
        x: Math.round(left),
        y: Math.round(top),
        width: Math.round(right - left),
        height: Math.round(bottom - top),
      };
    },
    selector ? 8 : 14,
  );
}

/** Redraws a PNG in at most 256 colours, for a third of the bytes. Flat areas keep theirs, and only edges change. */
function withPalette(png: Uint8Array): Uint8Array {
  const { width, height, channels, data } = decode(png);
  const pixels = Array.from({ length: width * height }, (_, at) => data.subarray(at * channels, at * channels + 3));
  const byColour = Map.groupBy(pixels.keys(), (at) => (pixels[at][0] << 16) | (pixels[at][1] << 8) | pixels[at][2]);
  const [palette, indices]: [number[][], Uint8Array] = [[], new Uint8Array(pixels.length)];
  for (const places of [...byColour.values()].sort((a, b) => b.length - a.length)) {
    const colour = [...pixels[places[0]]];
    const distances = palette.map((other) => Math.hypot(...other.map((value, channel) => value - colour[channel])));
    const nearest = Math.min(...distances);
    const isNew = palette.length < 256 && (places.length > 500 || nearest > 16);
    const index = isNew ? palette.push(colour) - 1 : distances.indexOf(nearest);
    for (const at of places) indices[at] = index;
  }
  return encode({ width, height, channels: 1, data: indices, palette }, { zlib: { level: 9 } });
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PICTURES);
const unknown = names.find((name) => !Object.hasOwn(PICTURES, name));
if (unknown) {
  console.error(`There is no picture "${unknown}". The pictures are ${Object.keys(PICTURES).join(", ")}.`);
  process.exit(2);
}

const site = await servePage("demo/index.html");
const browser = await launchBrowser();
try {
  for (const name of names) {
    const started = performance.now();
    const page = await browser.newPage();
    // The window is tall enough for every panel, since a resize for the screenshot would clear the canvases.
    await page.setViewport({ width: 1280, height: 3200 });
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "light" }]);
    await page.goto(`${site.url}#/shard`);
    await page.waitForSelector(".schedules");
    const selector = await PICTURES[name](page);
    await page.mouse.move(0, 0);
    await redrawn(page);
    const clip = await boundsOf(page, selector);
    const png = withPalette(await page.screenshot({ clip, captureBeyondViewport: false }));
    await writeFile(new URL(`../docs/images/${name}.png`, import.meta.url), png);
    await page.close();
    const seconds = Math.round((performance.now() - started) / 1000);
    console.log(`docs/images/${name}.png: ${Math.round(png.length / 1024)} KiB, in ${seconds} s`);
  }
} finally {
  await browser.close();
  await site.close();
}
