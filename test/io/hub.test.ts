import { describe, expect, it, onTestFinished } from "vitest";
import { InputError } from "../../src/errors.ts";
import type { FileOptions, Progress } from "../../src/io/host.ts";
import { PATIENCE, type Patience } from "../../src/io/hub-http.ts";
import { withHub } from "../../src/io/hub-store.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import type { Store } from "../../src/io/store.ts";
import { readText } from "../../src/io/text.ts";
import { commitOf, cutAfter, type Files, type Handler, hubAnswers, ranged, serve } from "./hub-server.ts";

const REPO = "hf://org/name";
const WEIGHTS = `${REPO}/model.safetensors`;
const DIGITS = "0123456789".repeat(3);
const MAIN = { "config.json": "new", "model.safetensors": DIGITS, "a b/é #1.txt": "nested", "empty.txt": "" };
const OLD = { "config.json": "old", "model.safetensors": DIGITS };

function started(handler: Handler) {
  const server = serve(handler);
  onTestFinished(server.close);
  return server;
}

function setUp() {
  const branches: Record<string, Files> = { main: MAIN, v1: OLD, "refs/pr/1": OLD, "my/branch": OLD };
  const hub = started(hubAnswers(branches));
  const cache = new MemoryStore();
  const progress: Progress[] = [];
  return {
    hub,
    branches,
    cache,
    progress,
    downloads: () => hub.requests.filter(({ path }) => path.includes("/resolve/")),
    open: (settings: FileOptions["hub"] = {}, patience: Partial<Patience> = {}) =>
      withHub(
        new MemoryStore(),
        { cache, hub: { endpoint: `${hub.url}/`, ...settings }, onProgress: (report) => progress.push(report) },
        { ...PATIENCE, firstPauseMs: 1, ...patience },
      ),
    /** Answers the next requests for files with these, in turn. */
    onDownload(...answers: (() => Response)[]) {
      hub.intercept = (_, url) => (url.pathname.includes("/resolve/") ? answers.shift()?.() : undefined);
    },
  };
}

async function filesIn(store: Store, path = ""): Promise<string[]> {
  if ((await store.stat(path))?.kind === "file") return [path];
  return (await Promise.all((await store.list(path)).map((name) => filesIn(store, `${path}/${name}`)))).flat();
}

const downloadedTo = async (cache: Store) => (await filesIn(cache)).filter((path) => path.includes("/files/"));
const status =
  (code: number, headers = {}) =>
  () =>
    new Response(null, { status: code, headers });

describe("as a store", () => {
  it("passes other paths on, even with a bad endpoint, and wraps only once", async () => {
    const local = new MemoryStore();
    const store = withHub(local, { hub: { endpoint: "nonsense" } });
    await store.write("a", Uint8Array.of(65));
    expect(await readText(local, "a")).toBe("A");
    expect(await store.lock?.("run")).toBeDefined();
    expect(await local.lock("run")).toBeUndefined();
    expect(withHub(store, {})).toBe(store);
    await expect(store.stat(REPO)).rejects.toThrow(/HF_ENDPOINT/);
    await expect(store.remove(REPO)).rejects.toThrow(/only read from/);
  });

  it("lists without downloading", async () => {
    const { open, downloads } = setUp();
    const store = open();
    expect(await store.list(`${REPO}/`)).toEqual(["a b", "config.json", "empty.txt", "model.safetensors"]);
    expect(await store.list(`${REPO}/a b`)).toEqual(["é #1.txt"]);
    expect(await store.stat(REPO)).toEqual({ kind: "folder" });
    expect(await store.stat(WEIGHTS)).toEqual({ kind: "file", size: 30 });
    expect(await store.stat(`${REPO}/none`)).toBeUndefined();
    await expect(store.read(`${REPO}/none`)).rejects.toThrow(/does not exist/);
    await expect(store.read(REPO)).rejects.toThrow(/is a folder/);
    await expect(store.read(WEIGHTS, { start: 29, length: 2 })).rejects.toThrow(/has 30 bytes/);
    expect(downloads()).toEqual([]);
  });

  it("downloads a file once, with progress", async () => {
    const { open, downloads, progress } = setUp();
    const store = open();
    const ranges = await Promise.all([1, 12].map((start) => store.read(WEIGHTS, { start, length: 1 })));
    expect(ranges).toEqual([Uint8Array.of(0x31), Uint8Array.of(0x32)]);
    expect(await readText(open(), `${REPO}@v1/model.safetensors`)).toBe(DIGITS);
    expect(downloads()).toHaveLength(1);
    expect(progress.at(-1)).toEqual({ task: "Downloading model.safetensors", done: 30, total: 30 });
  });

  it("reads odd names, empty files and data sets", async () => {
    const { open, downloads } = setUp();
    expect(await readText(open(), `${REPO}/empty.txt`)).toBe("");
    expect(await readText(open(), "hf://datasets/org/name/a b/é #1.txt")).toBe("nested");
    expect(downloads()[0].path).toMatch(/^\/datasets\/org\/name\//);
  });

  it.each(["hf://gpt2", "hf://../name", "hf://org/name@", "hf://org/name@..", "hf://org/a b"])("refuses %s", (name) =>
    expect(setUp().open().stat(name)).rejects.toThrow(/not a hub name/),
  );
});

describe("revisions", () => {
  it.each(["v1", "refs/pr/1", "my%2Fbranch", commitOf(OLD)])("reads %s", async (revision) => {
    expect(await readText(setUp().open(), `${REPO}@${revision}/config.json`)).toBe("old");
  });

  it("stays on one commit while the branch moves, and the next store follows it", async () => {
    const { open, branches } = setUp();
    const store = open();
    await store.list(REPO);
    branches.main = { "config.json": "newer" };
    expect(await readText(store, `${REPO}@main/config.json`)).toBe("new");
    expect(await readText(open(), `${REPO}/config.json`)).toBe("newer");
  });

  it("asks nothing for a cached commit", async () => {
    const { open, hub } = setUp();
    await open().read(WEIGHTS);
    hub.requests.length = 0;
    await open().read(`${REPO}@${commitOf(MAIN)}/model.safetensors`);
    expect(hub.requests).toEqual([]);
  });
});

describe("the token", () => {
  it("follows a redirect within the hub, but not one to another origin", async () => {
    const { open, hub } = setUp();
    const storage = started((request) => ranged(request, DIGITS));
    hub.intercept = (_, { pathname }) => {
      if (pathname === "/moved") return status(302, { Location: `${storage.url}/blob` })();
      return pathname.includes("/resolve/") ? status(307, { Location: "/moved" })() : undefined;
    };
    expect(await readText(open({ token: "secret\n" }), WEIGHTS)).toBe(DIGITS);
    expect(new Set(hub.requests.map(({ token }) => token))).toEqual(new Set(["Bearer secret"]));
    expect(storage.requests).toEqual([{ path: "/blob", token: null, range: null }]);
  });

  it("is not repeated in a message", async () => {
    const error = await setUp().open({ token: "sec\nret" }).stat(REPO).catch(String);
    expect(error).toMatch(/HF_TOKEN/);
    expect(error).not.toMatch(/sec/);
  });
});

describe("faults", () => {
  it.each([
    [401, undefined, /private or gated.*set HF_TOKEN/],
    [401, "secret", /token was refused/],
    [403, "secret", /accept its terms/],
    [404, undefined, /hf:\/\/org\/name@v2 was not found/],
  ])("explains %i, and does not try again", async (code, token, message) => {
    const { open, hub } = setUp();
    hub.intercept = status(code);
    const answer = open({ token }).stat(`${REPO}@v2`);
    await expect(answer).rejects.toThrow(message);
    await expect(answer).rejects.toBeInstanceOf(InputError);
    expect(hub.requests).toHaveLength(1);
  });

  it("waits as long as a 429 asks, within reason", async () => {
    const { open, onDownload } = setUp();
    onDownload(status(429, { "Retry-After": "3600" }), status(503), status(429, { "Retry-After": "1" }));
    const store = open();
    await expect(store.read(WEIGHTS)).rejects.toThrow(/429.*again in 60 minutes/);
    const start = performance.now();
    expect(await readText(store, WEIGHTS)).toBe(DIGITS);
    expect(performance.now() - start).toBeGreaterThan(950);
  });

  it.each<[Handler, RegExp]>([
    [status(500), /HTTP 500.*5 tries failed/],
    [() => new Response("<html>"), /not a hub's/],
    [status(302, { Location: "/again" }), /too many redirects/],
  ])("gives up in the end (%#)", async (handler, message) => {
    const { open, hub } = setUp();
    hub.intercept = handler;
    await expect(open({ token: "secret" }).stat(REPO)).rejects.toThrow(message);
  });

  it("resumes cut connections for as long as they make progress", async () => {
    const { open, onDownload, downloads } = setUp();
    onDownload(() => cutAfter("0123"), ...["45", "67"].map((part) => () => cutAfter(part, 206)));
    expect(await readText(open({}, { tries: 2 }), WEIGHTS)).toBe(DIGITS);
    expect(downloads().map(({ range }) => range)).toEqual([null, "bytes=4-", "bytes=6-", "bytes=8-"]);
  });

  it("resumes after silence, from a server that ignores ranges", async () => {
    const { open, onDownload, downloads } = setUp();
    const silent = new ReadableStream({ start: (controller) => controller.enqueue(new TextEncoder().encode("0123")) });
    onDownload(
      () => new Response(silent),
      () => new Response(DIGITS),
    );
    expect(await readText(open({}, { silenceMs: 500 }), WEIGHTS)).toBe(DIGITS);
    expect(downloads()[1].range).toBe("bytes=4-");
  });
});

describe("the cache", () => {
  it("serves what it has when the hub is out of reach", async () => {
    const hub = serve(hubAnswers({ main: MAIN }));
    const options = { cache: new MemoryStore(), hub: { endpoint: hub.url } };
    const open = () => withHub(new MemoryStore(), options, { ...PATIENCE, firstPauseMs: 1 });
    await open().read(WEIGHTS);
    await hub.close();
    expect(await readText(open(), WEIGHTS)).toBe(DIGITS);
    await expect(open().read(`${REPO}/config.json`)).rejects.toThrow(/not in the cache.*Check the connection/s);
  });

  it.each([
    ["model.safetensors", "x".repeat(30), /hash/],
    ["config.json", "wen", /hash/],
    ["config.json", "newer", /longer/],
    ["config.json", "ne", /ended after 2 of 3 bytes/],
  ])("keeps nothing of %s sent as %s", async (file, sent, message) => {
    const { open, onDownload, cache } = setUp();
    const store = open({}, { tries: 1 });
    onDownload(() => new Response(sent));
    await expect(store.read(`${REPO}/${file}`)).rejects.toThrow(message);
    expect(await downloadedTo(cache)).toEqual([]);
    expect(await readText(store, `${REPO}/${file}`)).toBe((MAIN as Files)[file]);
  });

  it("replaces the empty files that a closed tab leaves", async () => {
    const { open, cache } = setUp();
    await open().read(WEIGHTS);
    for (const path of await filesIn(cache)) await cache.write(path, new Uint8Array());
    expect(await readText(open(), WEIGHTS)).toBe(DIGITS);
  });

  it("takes no file name from the server", async () => {
    const { open, branches, cache } = setUp();
    branches.main = { "../../up": "a", "/root": "b", "..\\up": "c", "fine.txt": "d" };
    expect(await open().list(REPO)).toEqual(["fine.txt"]);
    await open().read(`${REPO}/fine.txt`);
    expect(await downloadedTo(cache)).toEqual([
      expect.stringMatching(/^\/hub\/v1\/127\.0\.0\.1_\d+\/models\/org\/name\/files\/[0-9a-f]{40}$/),
    ]);
  });
});
