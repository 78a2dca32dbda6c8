// What the lab of release 0.1.0 stored: a BERT run on a dropped text, a hub base and a folder base with a fine-tune each,
// its localStorage and its links. That lab wrote test/fixtures/lab-format-1, so it must never be made again.
import { readFile } from "node:fs/promises";
import { gunzipSync } from "node:zlib";
import { unpackTar } from "modern-tar";
import type { Page } from "puppeteer-core";

const read = (name: string) => readFile(new URL(`../fixtures/lab-format-1/${name}`, import.meta.url));

export const OLD_LAB: {
  localStorage: Record<string, string>;
  links: Record<"train" | "diffuse" | "hubBase" | "folderBase", string>;
  endpoint: string;
} = JSON.parse(String(await read("page.json")));

/** The hub that it downloaded from is gone, so `endpoint`, a server of the test's own, takes its place. */
export async function storeOldLab(page: Page, endpoint: string): Promise<void> {
  const cacheOf = (url: string) => new URL(url).host.replace(":", "_");
  const entries = await unpackTar(gunzipSync(await read("storage.tar.gz")));
  const files = entries.map(({ header: { name }, data = new Uint8Array() }) => {
    const content = name.endsWith("/model.json")
      ? new TextEncoder().encode(new TextDecoder().decode(data).replace(OLD_LAB.endpoint, endpoint))
      : data;
    return [name.replace(cacheOf(OLD_LAB.endpoint), cacheOf(endpoint)), content];
  });
  await storeFiles(page, Object.fromEntries(files));
  await page.evaluate((items) => void Object.assign(localStorage, items), OLD_LAB.localStorage);
}

/** Writes into the page's origin-private file system. */
export function storeFiles(page: Page, files: Record<string, Uint8Array | string>): Promise<void> {
  const encoded = Object.entries(files).map(([path, content]) => [
    path,
    (typeof content === "string" ? new TextEncoder().encode(content) : new Uint8Array(content)).toBase64(),
  ]);
  return page.evaluate(async (entries) => {
    for (const [path, content] of entries) {
      const names = path.split("/");
      let folder = await navigator.storage.getDirectory();
      for (const name of names.slice(0, -1)) folder = await folder.getDirectoryHandle(name, { create: true });
      const stream = await (await folder.getFileHandle(names.at(-1), { create: true })).createWritable();
      await stream.write(Uint8Array.fromBase64(content));
      await stream.close();
    }
  }, encoded);
}
