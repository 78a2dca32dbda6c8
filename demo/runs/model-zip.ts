/** A run's newest checkpoint as files for other tools. It takes no GPU and no loaded model, and it stores nothing. */
import { MemoryStore, type Store, TrainedModel } from "../../src/index.ts";
import { type BaseAccess, type FileOptions, keptFilesOf } from "../finetune/base-files.ts";
import { outsideName } from "../finetune/base-names.ts";
import { labStore } from "./shelf.ts";

const EXPORT = "export";

export interface Exported {
  /** That of the checkpoint. */
  step: number;
  files: Record<string, Uint8Array>;
}

/** The run must be paused, or it might delete the checkpoint that is being read. */
export async function exportRun(
  folder: string,
  format: "hf" | "peft",
  baseFiles: FileOptions = { hub: { offline: true } },
): Promise<Exported> {
  const [kept, memory] = [await labStore, new MemoryStore()];
  // The export is written to memory, so that it works on a full disk and leaves nothing behind if it is cut off.
  const at = (path: string): Store => (path.split("/")[0] === EXPORT ? memory : kept);
  const store: Store = {
    stat: (path) => at(path).stat(path),
    read: (path, range) => at(path).read(path, range),
    list: (path) => at(path).list(path),
    write: (path, content) => memory.write(path, content),
    append: (path, content) => memory.append(path, content),
    remove: (path) => memory.remove(path),
  };
  const { source } = await TrainedModel.export(store, `${folder}/run`, EXPORT, { format }, baseFiles);
  const files: Exported["files"] = {};
  for (const name of await memory.list(EXPORT)) files[name] = await memory.read(`${EXPORT}/${name}`);
  return { step: Number(/\d+$/.exec(source)?.[0]), files };
}

/** The model as a Hugging Face folder, or a fine-tune's adapter as PEFT's, whether or not its `base` is still here. */
export async function zipRun(
  folder: string,
  model: string,
  base?: BaseAccess,
): Promise<{ name: string; step: number; bytes: Uint8Array }> {
  const { strFromU8, strToU8, zipSync } = await import("fflate");
  const format = folder.startsWith("finetune/") ? "peft" : "hf";
  const { step, files } = await exportRun(folder, format, base && (await keptFilesOf(base)));
  if (format === "peft") {
    const config = JSON.parse(strFromU8(files["adapter_config.json"]));
    config.base_model_name_or_path = outsideName(config.base_model_name_or_path);
    files["adapter_config.json"] = strToU8(`${JSON.stringify(config, null, 2)}\n`);
  }
  const name = `${model}-step-${step}`;
  return { name: `${name}.zip`, step, bytes: zipSync({ [name]: files }, { level: 0 }) };
}
