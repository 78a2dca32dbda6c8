import fs from "node:fs/promises";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { InputError } from "../../src/errors.ts";
import { FolderStore } from "../../src/io/store/folder-store.ts";
import { MemoryStore } from "../../src/io/store/memory-store.ts";
import type { Store } from "../../src/io/store/store.ts";
import { expectInputError, streamOf, utf8 } from "./support.ts";

let root: string;
beforeEach(async () => {
  root = await Deno.makeTempDir();
});
afterEach(async () => {
  vi.restoreAllMocks();
  await Deno.remove(root, { recursive: true });
});

describe.each<[string, () => Store]>([
  ["FolderStore", () => new FolderStore(root)],
  ["MemoryStore", () => new MemoryStore()],
])("the Store contract: %s", (_, makeStore) => {
  let store: Store;
  beforeEach(async () => {
    store = makeStore();
    await store.write("a/file", utf8("0123456789"));
  });

  it("tells files, folders and nothing apart", async () => {
    expect(await store.stat("./a//file")).toEqual({ kind: "file", size: 10 });
    expect(await store.stat("a/")).toEqual({ kind: "folder" });
    expect(await store.stat("a/fil")).toBeUndefined();
    expect(await store.stat("a/file/below")).toBeUndefined();
  });

  it("takes spaces, accents and URL marks in paths", async () => {
    await store.write("mes données/été #1 100%.txt", utf8("é"));
    expect(await store.read("mes données/été #1 100%.txt")).toEqual(utf8("é"));
  });

  it("reads a range into a buffer of its own", async () => {
    const part = await store.read("a/file", { start: 3, length: 4 });
    expect(new Uint8Array(part.buffer)).toEqual(utf8("3456"));
    part.fill(0);
    (await store.read("a/file")).fill(0);
    expect(await store.read("a/file")).toEqual(utf8("0123456789"));
    expect(await store.read("a/file", { start: 10, length: 0 })).toHaveLength(0);
  });

  it("refuses a range past the end before allocating it", async () => {
    await expectInputError(store.read("a/file", { start: 1, length: 2 ** 50 }), "a/file has 10 bytes");
  });

  it("writes a stream whose producer reuses its buffer", async () => {
    async function* reusing(): AsyncGenerator<Uint8Array> {
      const buffer = new Uint8Array(2);
      for (const value of [1, 2]) yield buffer.fill(value);
    }
    await store.write("a/file", reusing());
    expect([...(await store.read("a/file"))]).toEqual([1, 1, 2, 2]);
  });

  it("shows only the old file during a write, and keeps it if the write fails", async () => {
    const fault = new Error("the producer failed");
    async function* failing(): AsyncGenerator<Uint8Array> {
      yield utf8("new");
      expect(await store.list("a")).toEqual(["file"]);
      throw fault;
    }
    await expect(store.write("a/file", failing())).rejects.toBe(fault);
    expect(await store.read("a/file")).toEqual(utf8("0123456789"));
  });

  it("appends, making the file and its folders", async () => {
    await store.append("b/c/log", utf8("one"));
    await store.append("b/c/log", utf8("two"));
    expect(await store.read("b/c/log")).toEqual(utf8("onetwo"));
  });

  it("lists one level, sorted", async () => {
    for (const path of ["a/z", "a/b/deep", "ab/other"]) await store.write(path, streamOf());
    expect(await store.list("a")).toEqual(["b", "file", "z"]);
    expect(await store.list(".")).toEqual(["a", "ab"]);
    expect(await store.list("missing")).toEqual([]);
  });

  it("removes files and whole folders, and nothing else", async () => {
    for (const path of ["a/b/deep", "ab/other"]) await store.write(path, utf8("x"));
    for (const path of ["missing", "ab/other/below", "a"]) await store.remove(path);
    expect(await store.list(".")).toEqual(["ab"]);
    expect(await store.stat("a/b/deep")).toBeUndefined();
    await store.remove("ab/other");
    expect(await store.stat("ab")).toEqual({ kind: "folder" });
  });

  it("names the path in every fault", async () => {
    await expectInputError(store.read("missing"), "missing does not exist");
    await expectInputError(store.read("a"), "a is a folder");
    await expectInputError(store.read("a/file/x"), /a\/file\/x .* not a folder/);
    await expectInputError(store.list("a/file"), /a\/file .* not a folder/);
    for (const method of ["write", "append"] as const) {
      await expectInputError(store[method]("a", utf8("x")), "a is a folder");
      await expectInputError(store[method]("a/file/x", utf8("x")), /a\/file\/x .* not a folder/);
      await expectInputError(store[method]("a/file/x/y", utf8("x")), /a\/file\/x\/y .* not a folder/);
    }
  });
});

describe("FolderStore", () => {
  it("resolves relative paths against its root, and leaves absolute ones", async () => {
    const store = new FolderStore(`${root}/inner`);
    await store.write("relative", utf8("r"));
    await store.write(`${root}/absolute`, utf8("a"));
    expect(await Deno.readTextFile(`${root}/inner/relative`)).toBe("r");
    expect(await Deno.readTextFile(`${root}/absolute`)).toBe("a");
  });

  it("writes through a link instead of replacing it", async () => {
    await Deno.writeTextFile(`${root}/target`, "old");
    await Deno.symlink(`${root}/target`, `${root}/link`);
    await new FolderStore(root).write("link", utf8("new"));
    expect(await Deno.readTextFile(`${root}/target`)).toBe("new");
  });

  it("reads ranges of a held file at the same time, after the file has gone", async () => {
    const store = new FolderStore(root);
    const bytes = Uint8Array.from({ length: 1 << 20 }, (_, index) => index >> 14);
    await store.write("a/file", bytes);
    const file = (await store.hold("a")).get("file");
    await store.remove("a");
    const starts = Array.from({ length: 64 }, (_, index) => index << 14);
    const parts = await Promise.all(starts.map((start) => file.read({ start, length: 1 << 14 })));
    expect(parts.map((part) => [...new Set(part)])).toEqual(starts.map((start) => [start >> 14]));
  });

  // Simulated, because root may write anywhere.
  it("reports a denied permission as bad input", async () => {
    vi.spyOn(fs, "open").mockRejectedValue(Object.assign(new Error("os error 13"), { code: "EACCES" }));
    await expectInputError(new FolderStore(root).write("out", utf8("x")), "Cannot write out: permission denied");
  });

  it("reports a full disk as a failed run, and leaves nothing behind", async () => {
    const file = await fs.open(root);
    await file.close();
    vi.spyOn(Object.getPrototypeOf(file), "write").mockRejectedValue(new Error("No space left on device"));
    const writing = new FolderStore(root).write("out", utf8("x"));
    await expect(writing).rejects.toThrow("Cannot write out: No space left on device");
    await expect(writing).rejects.not.toBeInstanceOf(InputError);
    expect([...Deno.readDirSync(root)]).toEqual([]);
  });
});
