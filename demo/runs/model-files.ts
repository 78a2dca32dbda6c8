/** A run's newest checkpoint as files for other tools. It takes no GPU and no loaded model, and it stores nothing. */
import { MemoryStore, type Store, TrainedModel } from "../../src/index.ts";
import { type BaseAccess, type FileOptions, keptFilesOf } from "../finetune/base-files.ts";
import { outsideName } from "../finetune/base-names.ts";
import { labStore } from "./shelf.ts";

const EXPORT = "export";
const BASE_FOLDER = /^models\/[^/]+\/[^/]+/;

type ExportOptions = NonNullable<Parameters<TrainedModel["export"]>[1]>;
export type Dtype = NonNullable<ExportOptions["dtype"]>;

export interface Download {
  name: string;
  /** A blob goes from the worker to the page without a copy. */
  content: Blob;
  warnings: string[];
}

export interface Exported {
  /** That of the checkpoint. */
  step: number;
  files: Record<string, Uint8Array>;
  warnings: string[];
}

/** The run must be paused, or it might delete the checkpoint that is being read. */
export async function exportRun(folder: string, options: ExportOptions, base?: BaseAccess): Promise<Exported> {
  const baseFiles: FileOptions = base ? await keptFilesOf(base) : { hub: { offline: true } };
  const [kept, memory] = [await labStore, new MemoryStore()];
  // The export is written to memory, so that it works on a full disk and leaves nothing behind if it is cut off.
  const at = (path: string): Store => (path.split("/")[0] === EXPORT ? memory : kept);
  // A base that was deleted and loaded again lies in a new folder, which the checkpoint does not know yet.
  const moved = (path: string): string =>
    base && BASE_FOLDER.test(base.path) ? path.replace(BASE_FOLDER, () => base.path) : path;
  const store: Store = {
    stat: (path) => at(path).stat(moved(path)),
    read: (path, range) => at(path).read(moved(path), range),
    list: (path) => at(path).list(moved(path)),
    write: (path, content) => memory.write(path, content),
    append: (path, content) => memory.append(path, content),
    remove: (path) => memory.remove(path),
  };
  const { source, warnings } = await TrainedModel.export(store, `${folder}/run`, EXPORT, options, baseFiles);
  const files: Exported["files"] = {};
  for (const name of await memory.list(EXPORT)) files[name] = await memory.read(`${EXPORT}/${name}`);
  return { step: Number(/\d+$/.exec(source)?.[0]), files, warnings };
}

/** The model as a Hugging Face folder, or a fine-tune's adapter as PEFT's, whether or not its `base` is still here. */
export async function zipRun(folder: string, model: string, base?: BaseAccess): Promise<Download> {
  const { strFromU8, strToU8, zipSync } = await import("fflate");
  const format = folder.startsWith("finetune/") ? "peft" : "hf";
  const { step, files } = await exportRun(folder, { format }, base);
  if (format === "peft") {
    const config = JSON.parse(strFromU8(files["adapter_config.json"]));
    config.base_model_name_or_path = outsideName(config.base_model_name_or_path);
    files["adapter_config.json"] = strToU8(`${JSON.stringify(config, null, 2)}\n`);
  }
  const name = `${model}-step-${step}`;
  const content = blobOf(zipSync({ [name]: files }, { level: 0 }), "application/zip");
  return { name: `${name}.zip`, content, warnings: [] };
}

/** The whole model as one file for llama.cpp. A fine-tune's adapter is merged in, so its `base` must be here. */
export async function ggufOfRun(folder: string, model: string, dtype: Dtype, base?: BaseAccess): Promise<Download> {
  const { step, files, warnings } = await exportRun(folder, { format: "gguf", dtype }, base);
  const content = blobOf(files["model.gguf"], "application/octet-stream");
  return { name: `${model}-step-${step}-${dtype}.gguf`, content, warnings };
}

function blobOf(bytes: Uint8Array, type: string): Blob {
  return new Blob([bytes as Uint8Array<ArrayBuffer>], { type });
}
