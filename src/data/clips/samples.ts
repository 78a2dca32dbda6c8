// A sample is the files that share a stem, whether they lie in a folder or in a tar shard.
import { InputError } from "../../errors.ts";
import type { LazyFile } from "../../io/tar.ts";
import { splitPath } from "../../io/walk.ts";
import { type Findings, LeftOut, MAX_FILE_MIB } from "./findings.ts";

export const IMAGE = /\.(png|apng|jpe?g|jpe|jfif)$/i;
export const TENSORS = /\.safetensors$/i;
export const PICKLE = /\.(pth|pt|pickle|pkl)$/i;
export const UNSUPPORTED =
  /\.(webp|hei[cf]|avif|gif|bmp|tiff?|jxl|jp2|svg|psd|p[bgp]m|dng|cr[23]|nef|arw|mp4|mov|webm|mkv|avi|np[yz])$/i;

/** The loose files of a folder, or the members of one shard. */
export interface FileSet {
  /** What goes before a file's name in messages: the shard's name and a slash, or nothing for loose files. */
  prefix: string;
  files: LazyFile[];
}

export interface Sample {
  /** For messages and for the order. */
  name: string;
  /** Its image, or else its tensors. */
  main: LazyFile;
  image?: LazyFile;
  tensors?: LazyFile;
  text?: LazyFile;
  json?: LazyFile;
  label?: LazyFile;
  /** The name of its folder, which may be a class. */
  folder?: string;
}

export function stemOf(name: string): string {
  // Some captioning tools write cat.png.txt.
  const stem = name.replace(/\.[^./]*$/, "");
  return (/\.(txt|json|cls)$/i.test(name) ? stem.replace(IMAGE, "") : stem).normalize();
}

export function pickleError(name: string): InputError {
  return new InputError(
    `${name} is a Python pickle, which can run code and is never read. Convert the data to safetensors: see ` +
      '"Converting NeMo shards" in docs/image-data.md.',
  );
}

export function groupSamples({ prefix, files }: FileSet, findings: Findings): Sample[] {
  const isShard = prefix !== "";
  const samples: Sample[] = [];
  for (const group of Map.groupBy(files, (file) => stemOf(file.name)).values()) {
    const all = (pattern: RegExp): LazyFile[] => group.filter((file) => pattern.test(file.name));
    const [tensors] = all(TENSORS);
    const images = all(IMAGE);
    // cat.png and cat.jpg are two pictures, not one.
    const mains = images.length > 0 ? images : all(TENSORS);
    for (const main of mains) {
      const side = (extension: RegExp): LazyFile | undefined => {
        const found = all(extension);
        const own = found.find((file) => file.name.startsWith(`${main.name}.`));
        return own ?? found.find((file) => !IMAGE.test(file.name.replace(extension, "")));
      };
      samples.push({
        name: prefix + main.name,
        main,
        image: images.length > 0 ? main : undefined,
        tensors,
        text: side(/\.txt$/i),
        json: side(/\.json$/i),
        label: side(/\.cls$/i),
        folder: main.name.split("/").at(-2),
      });
    }
    if (mains.length > 0) continue;
    const unsupported = all(UNSUPPORTED);
    for (const file of unsupported) findings.add("format", prefix + file.name);
    // A folder may hold notes of any kind, but a caption in a shard has lost its image.
    const [orphan] = all(/\.(txt|json|cls)$/i).filter((file) => !/^(readme|licen[cs]e)/i.test(splitPath(file.name)[1]));
    if (isShard && orphan && unsupported.length === 0) findings.add("noContent", prefix + orphan.name);
  }
  return samples;
}

export async function readSampleFile(file: LazyFile): Promise<Uint8Array> {
  if (file.size === undefined) throw new LeftOut("unreadable", `${file.name} is a link that cannot be followed`);
  if (file.size > MAX_FILE_MIB * 2 ** 20) throw new LeftOut("unreadable", `${file.name} is over ${MAX_FILE_MIB} MiB`);
  // A pipe has no size either, and reading one would wait for ever.
  return file.size === 0 ? new Uint8Array() : unlessUnreadable(() => file.read());
}

/** Bad input in one sample's file costs that sample, not the run. */
export async function unlessUnreadable<Result>(read: () => Promise<Result>): Promise<Result> {
  try {
    return await read();
  } catch (error) {
    // The warning has a fix of its own, so only the first sentence is kept.
    throw error instanceof InputError ? new LeftOut("unreadable", error.message.replace(/\.( [A-Z].*)?$/, "")) : error;
  }
}
