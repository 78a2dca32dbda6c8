import { z } from "zod";
import { InputError } from "../errors.ts";
import { openSafetensors, type TensorSource } from "./safetensors.ts";
import type { Store } from "./store.ts";
import { missingFile } from "./store-errors.ts";
import { readJson } from "./text.ts";

const SINGLE_FILE = "model.safetensors";
const SHARD_INDEX = "model.safetensors.index.json";
const PICKLE = /^(?:pytorch_model.*\.bin|.*\.pth?)$/i;

const indexSchema = z.object({ weight_map: z.record(z.string(), z.string()) });

/** The weights of a Hugging Face model folder, whether they are in one file or in shards. */
export async function openModelWeights(store: Store, folder: string): Promise<TensorSource> {
  const entry = await store.stat(folder);
  if (!entry) throw missingFile(folder);
  if (entry.kind === "file") throw new InputError(`${folder} is a file. Give the folder that holds ${SINGLE_FILE}.`);

  const names = await store.list(folder);
  if (names.includes(SINGLE_FILE)) return openSafetensors(store, inside(folder, SINGLE_FILE));
  if (names.includes(SHARD_INDEX)) return openShards(store, folder);
  const pickle = names.find((name) => PICKLE.test(name));
  if (pickle) {
    throw new InputError(
      `${folder} has only pickled weights (${pickle}), which need Python to read. Load the model in transformers ` +
        `and call save_pretrained, which writes ${SINGLE_FILE}.`,
    );
  }
  throw new InputError(`${folder} has no ${SINGLE_FILE} or ${SHARD_INDEX}. Give a model's folder, with its weights.`);
}

async function openShards(store: Store, folder: string): Promise<TensorSource> {
  const path = inside(folder, SHARD_INDEX);
  const index = indexSchema.safeParse(await readJson(store, path));
  if (!index.success) {
    throw new InputError(`${path} has no "weight_map" from tensor names to file names. Download it again.`);
  }

  const shardByFile = new Map<string, TensorSource>();
  const shardByTensor = new Map<string, TensorSource>();
  const shapes = new Map<string, readonly number[]>();
  for (const [name, file] of Object.entries(index.data.weight_map)) {
    const shard = shardByFile.get(file) ?? (await openShard(store, folder, file));
    const shape = shard.shapes.get(name);
    if (!shape) throw new InputError(`${path} puts "${name}" in ${file}, which lacks it. Download the model again.`);
    shardByFile.set(file, shard);
    shardByTensor.set(name, shard);
    shapes.set(name, shape);
  }
  return {
    path,
    shapes,
    async read(name: string): Promise<Float32Array> {
      const shard = shardByTensor.get(name);
      if (!shard) throw new InputError(`${path} has no tensor "${name}".`);
      return shard.read(name);
    },
  };
}

async function openShard(store: Store, folder: string, file: string): Promise<TensorSource> {
  const listing = `${inside(folder, SHARD_INDEX)} lists the shard "${file}"`;
  // An index comes from a stranger, so it must not choose what else on this disk gets read.
  if (file.split(/[\\/]/).some((name) => name === "" || name === ".." || name.includes(":"))) {
    throw new InputError(`${listing}, which is not inside the model's folder. Shards must be beside the index.`);
  }
  const path = inside(folder, file);
  if (!(await store.stat(path))) throw new InputError(`${listing}, which is missing. Download it into ${folder}.`);
  return openSafetensors(store, path);
}

function inside(folder: string, name: string): string {
  return folder === "" || folder.endsWith("/") ? `${folder}${name}` : `${folder}/${name}`;
}
