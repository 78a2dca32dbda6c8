// One file, so that every test shares one build and one install.
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import type { Page } from "puppeteer-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { isAtLeast } from "../../scripts/setup/node.js";
import { FolderStore } from "../../src/io/store/folder-store.ts";
import { hubAnswers, serve as serveHub } from "../io/hub-server.ts";
import { launchBrowser } from "../support/browser.ts";
import { TEXT } from "../support/runs.ts";
import { installTarball, makeClone, type Outcome, output, repository, run, start } from "./install.ts";
import { currentNode, nodeOnDawn, outputInNode } from "./node.ts";

const folder = mkdtempSync(join(tmpdir(), "shardlab-package-"));
const [clone, app] = [join(folder, "clone"), join(folder, "app")];
const binOf = (name: string): string => join(app, "node_modules/.bin", name);
const shardlab = binOf("shardlab");
const SMALL = ["model.layers=1", "trainer.evalBatches=1"];
const LAST_STEP = /step 5: loss \d\.\d+\n/;
let demoBeforeBuild: Outcome;

beforeAll(async () => {
  makeClone(clone);
  await output(clone, ["npm", "run", "prepare"]);
  demoBeforeBuild = await run(clone, ["node", "scripts/bin.js", "demo"]);
  const tarball = (await output(clone, ["npm", "pack", "--silent"])).trim();
  await installTarball(app, join(clone, tarball));
});

afterAll(() => rmSync(folder, { recursive: true, force: true }));

function tutorialExample(language: string): string {
  const section = readFileSync(join(repository, "docs/getting-started.md"), "utf8")
    .split("\n## Library\n")[1]
    .split("\n## ")[0];
  return section.split(`\`\`\`${language}\n`)[1].split("```")[0];
}

/** Starts a server for the length of a test, and waits for it to print its address. */
async function serve(command: string[]): Promise<string> {
  const server = start(app, command);
  const errors = new Response(server.stderr).text();
  onTestFinished(async () => {
    server.kill("SIGTERM");
    await server.status;
  });
  let printed = "";
  for await (const text of server.stdout.pipeThrough(new TextDecoderStream()).values({ preventCancel: true })) {
    printed += text;
    const url = printed.match(/http:\/\/127\.0\.0\.1:\d+\//)?.[0];
    if (url) return url;
  }
  throw new Error(`The server ended.\n${printed}${await errors}`);
}

async function newPage(): Promise<Page> {
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  return await browser.newPage();
}

// git-install.ts trains on two workers through npx.
describe("the command", () => {
  test("runs in a clone, where nothing builds unasked", () => {
    expect(demoBeforeBuild).toMatchObject({ code: 1, stderr: expect.stringContaining('Run "npm run build"') });
  });

  test("finds the libraries that it loads only when it needs them", async () => {
    writeFileSync(join(app, "pairs.csv"), "prompt;completion\nCall me; Ishmael\n");
    const tokenizer = join(repository, "test/fixtures/run-format-1/checkpoints/step-2");
    const { code, stderr } = await run(app, [
      shardlab,
      "train",
      "data.path=pairs.csv",
      `data.tokenizer=${tokenizer}`,
      "--dry-run",
    ]);
    expect([code, stderr]).toEqual([0, expect.stringContaining("1 row")]);
  });

  test("saves a checkpoint at SIGTERM, in the folder that it was typed in", async () => {
    const here = join(app, "elsewhere");
    mkdirSync(here);
    const command = [shardlab, "train", ...SMALL, "trainer.steps=100000", "--out", "a run"];
    const child = start(here, [...command, "--json"], { INIT_CWD: folder });
    for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
      if (text.includes("step 1/")) child.kill("SIGTERM");
    }
    const { step } = await new Response(child.stdout).json();
    expect((await child.status).code).toBe(0);
    expect(readdirSync(join(here, "a run/checkpoints"))).toEqual([`step-${step}`]);
  });

  test("passes on the status of bad input", async () => {
    const outcome = await run(app, [shardlab, "demo", "--port", "many"]);
    expect(outcome).toMatchObject({ code: 2, stderr: expect.stringContaining('--port is "many"') });
  });

  test.runIf(Deno.build.os === "linux")("names the driver to install", async () => {
    // Deno is held to Vulkan, and Vulkan is given no driver.
    const env = { DENO_WEBGPU_BACKEND: "vulkan", VK_ICD_FILENAMES: "/nonexistent", VK_DRIVER_FILES: "/nonexistent" };
    const outcome = await run(app, [shardlab, "train", "trainer.steps=1"], env);
    expect(outcome).toMatchObject({ code: 1, stderr: expect.stringContaining("apt-get install mesa-vulkan-drivers") });
  });

  test("serves the lab and nothing else, and says when its port is taken", async () => {
    const url = await serve([shardlab, "demo", "--port", "0"]);
    const script = (await (await fetch(url)).text()).match(/src="([^"]+\.js)"/)?.[1];
    const answerTo = (path: string): Promise<Response> => fetch(url + path, { method: "HEAD" });
    expect((await answerTo(`${script}`)).headers.get("content-type")).toContain("javascript");
    for (const path of ["..%2findex.js", "..%2f..%2fpackage.json", "%"])
      expect((await answerTo(path)).status).toBe(404);

    const second = await run(app, [shardlab, "demo", "--port", new URL(url).port]);
    expect(second).toMatchObject({ code: 1, stderr: expect.stringMatching(/Port \d+ is in use.*--port/) });
  });
});

describe("the example plugins", () => {
  // No node_modules lies above this folder.
  const apart = join(folder, "my plugins");
  beforeAll(() => {
    for (const to of [apart, join(app, "examples")]) {
      cpSync(join(app, "node_modules/shardlab/examples"), to, { recursive: true });
    }
  });
  const TRAIN = ["train", "mini-snake", "model.layers=2", "parallel.pp=2", "trainer.steps=2", "trainer.evalBatches=1"];

  test("train on two workers from any folder", async () => {
    expect(JSON.parse(await output(apart, [shardlab, ...TRAIN, "--plugin", "snake.ts", "--json"])).step).toBe(2);
  });

  test.each([
    ["the package", shardlab],
    ["a clone", join(clone, "scripts/bin.js")],
  ])("are checked by the doctor of %s", async (_, bin) => {
    const command = ["node", bin, "--plugin", "dot-matmul.ts", "doctor", "--filter", "dot-products", "--json"];
    expect(JSON.parse(await output(apart, command)).checks).toMatchObject([{ name: "matmul nt", passed: true }]);
  });

  test("have types", async () => {
    const flags = ["--noEmit", "--strict", "--module", "nodenext", "--target", "esnext"];
    const files = readdirSync(apart).filter((name) => name.endsWith(".ts"));
    // Some examples read process.argv.
    const nodeTypes = ["--types", "node", "--typeRoots", join(repository, "node_modules/@types")];
    await output(join(app, "examples"), [join(repository, "node_modules/.bin/tsc"), ...flags, ...nodeTypes, ...files]);
  });

  test("work through the library, as the guide shows", async () => {
    const guide = readFileSync(join(repository, "docs/extending.md"), "utf8");
    writeFileSync(join(app, "plugged.ts"), guide.split("## From the library")[1].split(/```(?:ts)?\n/)[1]);
    expect(await output(app, ["npx", "--no", "deno", "run", "-A", "plugged.ts"])).toMatch(/^true\n(.*\n)*2 \d\.\d+/);
  });
});

describe("a plugin in a page that Vite builds", () => {
  const root = join(app, "plugged-page");

  test("trains to the same bits in the page's thread and in workers, as the guide shows", async () => {
    const guide = readFileSync(join(repository, "docs/library.md"), "utf8").split("## Plugins in a browser")[1];
    const [, worker, , main] = guide.split(/```(?:js)?\n/);
    cpSync(join(app, "node_modules/shardlab/examples"), join(root, "examples"), { recursive: true });
    writeFileSync(join(root, "worker.js"), worker);
    // The same page, but under "#inline" it sets no factory. A small text and a small model keep the test short.
    const small = `{ ...overrides, "model.hidden": 16, "model.ffn": 16, "data.seqLength": 8, "data.path": "text.txt" }`;
    const options = `{ overrides: ${small}, store: new MemoryStore({ "text.txt": ${JSON.stringify(TEXT)} }) }`;
    const changed = main.replace(/^setWorkerFactory/m, "if (!location.hash) $&").replace("{ overrides }", options);
    writeFileSync(join(root, "main.js"), `import { MemoryStore } from "shardlab";\n${changed}console.log("closed");`);
    writeFileSync(
      join(root, "index.html"),
      '<link rel="icon" href="data:,"><script type="module" src="/main.js"></script>',
    );
    await output(root, [binOf("vite"), "build"]);
    const url = await serve([binOf("vite"), "preview", root, "--host", "127.0.0.1", "--port", "0"]);
    const browser = (await newPage()).browser();

    const visit = async (address: string) => {
      const [page, closed, steps, workers] = [await browser.newPage(), Promise.withResolvers(), [], []];
      page.on("pageerror", closed.reject);
      page.on("workercreated", (started) => workers.push(started.url()));
      page.on("console", (line) => (line.text() === "closed" ? closed.resolve() : steps.push(line.text())));
      await Promise.all([page.goto(address), closed.promise]);
      return { steps: steps.filter((line) => line.startsWith("step")), workers };
    };
    const [inline, inWorkers] = [await visit(`${url}#inline`), await visit(url)];
    expect(inline).toEqual({
      steps: [expect.any(String), expect.stringMatching(/^step 2: loss \d\.\d+/)],
      workers: [],
    });
    expect(inWorkers).toEqual({ steps: inline.steps, workers: Array(2).fill(expect.stringContaining("/worker-")) });
  });
});

describe("the library in Node", () => {
  const evaluating = (script: string): string[] => ["--input-type=module", "-e", script];

  test.each(["shardlab", "shardlab/extend", "shardlab/nn"])("%s says which Node to install", async (entry) => {
    // Where the machine's own Node is new enough, it has to pass for an old one.
    const disguise = 'Object.defineProperty(process.versions, "node", { value: "20.19.0" });';
    const script = `${isAtLeast("node", "22.3") ? disguise : ""} await import("${entry}");`;
    const outcome = await run(app, ["node", ...evaluating(script)]);
    expect(outcome).toMatchObject({ code: 1, stderr: expect.stringMatching(/^Error: .* needs Node 22\.3 or later/m) });
  });

  test("says to install Dawn", async () => {
    rmSync(join(app, "node_modules/webgpu"), { recursive: true, force: true });
    const script = 'import { recipes, Trainer } from "shardlab"; await Trainer.open(recipes["mini-llama"].recipe);';
    const outcome = await run(app, [currentNode(), ...evaluating(script)]);
    expect(outcome).toMatchObject({ code: 1, stderr: expect.stringMatching(/^InputError: .*`npm install webgpu`/m) });
  });

  test("trains a plugin's model on two ranks, resumes, generates, reads CSV and downloads", async () => {
    const hub = serveHub(hubAnswers({ main: { "notes.txt": "Call me Ishmael." } }));
    onTestFinished(() => hub.close());
    cpSync(join(app, "node_modules/shardlab/examples"), join(app, "examples"), { recursive: true });
    cpSync(join(import.meta.dirname, "node-script.js"), join(app, "node-script.js"));
    const oneStep = { losses: [expect.closeTo(5.5, 0)], refusal: expect.stringContaining("Another run is using") };
    expect(JSON.parse(await outputInNode(app, "node-script.js", hub.url))).toEqual({
      inline: { ...oneStep, threads: 0 },
      inWorkers: { ...oneStep, threads: 2 },
      text: expect.any(String),
      csv: { columns: ["prompt", "completion"] },
      downloaded: "Call me Ishmael.",
    });
    expect(readdirSync(join(app, "node-run/checkpoints"))).toContain("step-2");
  });

  // Dawn aborts the process if a thread ends in the middle of a call.
  test("survives a rank's failure, and then its own, while other ranks compile", async () => {
    const plugin = `import { decoderLayer, defineFamily, gatedMlp } from "shardlab/extend";
      defineFamily({ name: "faulty", layer: (root, config, index) => decoderLayer(root, config, index, (scope) => {
        const mlp = gatedMlp(scope, config);
        return (x) => { if (index === 1) throw new Error("My layer is wrong."); return mlp(x); };
      }) });`;
    writeFileSync(join(app, "faulty.js"), plugin);
    const script = `import { loadPlugin, Trainer } from "shardlab";
      await loadPlugin(new URL("./faulty.js", import.meta.url));
      const model = { layers: 2, hidden: 16, ffn: 16 };
      const options = { overrides: { "parallel.pp": 2, "data.seqLength": 8 }, quickStart: true };
      await Trainer.open({ model: { ...model, type: "faulty" } }, options).catch(({ message }) => console.log(message));
      await Trainer.open({ model }, { ...options, onCompiling: () => process.exit(3) });`;
    const { node, env } = await nodeOnDawn(app);
    const outcome = await run(app, [node, ...evaluating(script)], env);
    expect(outcome).toMatchObject({
      code: 3,
      stdout: expect.stringMatching(
        /^The run failed on rank 1 \(pp 1\)\. My layer is wrong\.\n\s*at .*faulty\.js, line 4\n$/,
      ),
    });
  });

  test("shares a folder's lock with Deno, and holds none once it is killed", async () => {
    const locking =
      'import { FolderStore } from "shardlab"; console.log(!!(await new FolderStore(".").lock("contested")));';
    const store = new FolderStore(app);
    const unlock = await store.lock("contested");
    expect(await output(app, [currentNode(), ...evaluating(locking)])).toBe("false\n");
    await unlock();

    const holder = start(app, [currentNode(), ...evaluating(`${locking} setTimeout(() => {}, 60_000);`)]);
    expect(new TextDecoder().decode((await holder.stdout.getReader().read()).value)).toBe("true\n");
    expect(await store.lock("contested")).toBeUndefined();
    holder.kill("SIGKILL");
    await holder.status;
    expect(await store.lock("contested")).toBeTypeOf("function");
  });
});

describe("the examples of shardlab/nn", () => {
  const root = join(app, "nn-examples");
  const inDeno = (...args: string[]) => output(root, [binOf("deno"), "run", "-A", ...args]);

  // A stand-in for Fashion-MNIST, in which an image's class is its one bright row.
  beforeAll(() => {
    cpSync(join(app, "node_modules/shardlab/examples"), root, { recursive: true });
    mkdirSync(join(root, "public"));
    for (const [set, count] of Object.entries({ train: 640, t10k: 50 })) {
      const labels = Array.from({ length: count }, (_, image) => image % 10);
      const pixels = labels.flatMap((label) =>
        Array.from({ length: 784 }, (_, at) => 255 * (Math.floor(at / 28) === label)),
      );
      const write = (name, header, values) =>
        writeFileSync(
          join(root, "public", `${set}-${name}-ubyte.gz`),
          gzipSync(Uint8Array.from([...Array(header).fill(0), ...values])),
        );
      write("images-idx3", 16, pixels);
      write("labels-idx1", 8, labels);
    }
  });
  const LEARNT = "Test accuracy: 100.0%";

  test("classify in Deno and in Node", async () => {
    expect(await inDeno("fashion-mnist.ts", "public")).toContain(LEARNT);
    expect(await outputInNode(app, "nn-examples/fashion-mnist.ts", "nn-examples/public")).toContain(LEARNT);
  });

  test("classify in Chromium", async () => {
    writeFileSync(
      join(root, "index.html"),
      '<link rel="icon" href="data:,"><script type="module" src="/fashion-mnist.ts"></script>',
    );
    await output(root, [binOf("vite"), "build"]);
    const url = await serve([binOf("vite"), "preview", root, "--host", "127.0.0.1", "--port", "0"]);
    const files = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
      const body = readFileSync(join(root, "public", new URL(request.url).pathname));
      return new Response(body, { headers: { "access-control-allow-origin": "*" } });
    });
    onTestFinished(() => files.shutdown());
    const [page, accuracy] = [await newPage(), Promise.withResolvers()];
    page.on("pageerror", accuracy.reject);
    page.on("console", (line) => line.text().startsWith("Test") && accuracy.resolve(line.text()));
    await page.goto(`${url}?data=http://127.0.0.1:${files.addr.port}`);
    expect(await accuracy.promise).toBe(LEARNT);
  });

  test("train a block of one's own on four ranks", async () => {
    expect(await inDeno("own-block.ts", "10")).toMatch(
      /on 4 ranks\nStep 1: loss 5\.\d+\nStep 10: loss [34]\.\d+\nThe /,
    );
  });

  test("follow PyTorch's DPO for ten steps, and leave a model that generates without the example", async () => {
    const model = join(repository, "test/fixtures/dpo");
    const losses = [...(await inDeno("dpo.ts", model)).matchAll(/loss (\S+)/g)].map(([, loss]) => Number(loss));
    const expected = JSON.parse(readFileSync(join(model, "expected.json"), "utf8")).losses;
    expect(losses).toEqual(expected.map((loss) => expect.closeTo(loss, 4)));
    expect(await output(root, [shardlab, "generate", "runs/dpo", "--prompt", "Hi", "--tokens", "4"])).not.toBe("");
  });
});

describe("the tutorial's examples", () => {
  beforeAll(() => {
    writeFileSync(join(app, "train.ts"), tutorialExample("ts"));
    writeFileSync(join(app, "main.js"), tutorialExample("js"));
    const head = '<!doctype html><link rel="icon" href="data:,">';
    writeFileSync(join(app, "index.html"), `${head}<body><script type="module" src="/main.js"></script></body>`);
  });

  test("have types", async () => {
    writeFileSync(
      join(app, "wrong.ts"),
      'import { Trainer } from "shardlab";\n// @ts-expect-error\nTrainer.open(1);\n',
    );
    const flags = ["--noEmit", "--strict", "--module", "nodenext", "--target", "esnext"];
    await output(app, [join(repository, "node_modules/.bin/tsc"), ...flags, "train.ts", "wrong.ts"]);
  });

  test("train in Deno", async () => {
    expect(await output(app, ["npx", "--no", "deno", "run", "-A", "train.ts"])).toMatch(LAST_STEP);
  });

  test.each(["dev", "preview"])("train in a browser, under vite %s", async (mode) => {
    if (mode === "preview") await output(app, [binOf("vite"), "build"]);
    const url = await serve([binOf("vite"), mode, "--host", "127.0.0.1", "--port", "0"]);
    const page = await newPage();
    const failed = new Promise((_, reject) => page.on("pageerror", reject));
    const sampled = () => document.querySelector("pre")?.textContent?.includes("\nThe ");
    await Promise.race([
      failed,
      page.goto(url).then(() => page.waitForFunction(sampled, { timeout: 0, polling: 200 })),
    ]);
    expect(await page.$eval("pre", (log) => log.textContent)).toMatch(LAST_STEP);
  });
});
