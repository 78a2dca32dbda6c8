/** A folder from which train.py continues a run under torchrun. docs/torchrun.md lists its files. */

import type { Rows } from "../../data/batch.ts";
import { saveTokenizer } from "../../data/tokenizers/open.ts";
import { InputError } from "../../errors.ts";
import { architectureOf, isBuiltIn, TORCHRUN_FAMILIES, taskOf } from "../../families.ts";
import type { FileOptions } from "../../io/host.ts";
import type { Store } from "../../io/store/store.ts";
import { openSafetensors, writeTensors } from "../../io/tensors/safetensors.ts";
import { writeJson } from "../../io/text/text.ts";
import { adamw } from "../../optim/adamw.ts";
import { weightSpecs } from "../blocks.ts";
import { type Checkpoint, OPTIMIZER, openCheckpoint } from "../checkpoint/checkpoint.ts";
import { DamagedCheckpoint, readDifferently } from "../checkpoint/manifest.ts";
import { CONFIG, type Source } from "../checkpoint/source.ts";
import { checkSource } from "../checkpoint/whole-tensors.ts";
import { adapterSpecs, asTrainedOn } from "../lora/adapter.ts";
import { writePeft } from "../lora/peft.ts";
import type { TorchrunOptions } from "./options.ts";
import { encodeRows } from "./rows.ts";
import { readScript } from "./script.ts";
import { differences, settingsOf } from "./settings.ts";
import { batchFile } from "./slurm.ts";

/** Checks everything before it writes anything, and returns what the user should hear. */
export async function writeTorchrun(
  store: Store,
  source: Source,
  folder: string,
  options: TorchrunOptions,
  files: FileOptions,
): Promise<string[]> {
  const { path, recipe, weights, tokenizer } = source;
  const { model, data, lora } = recipe;
  if (!isBuiltIn(model, TORCHRUN_FAMILIES.keys())) {
    const names = new Intl.ListFormat("en-GB").format(TORCHRUN_FAMILIES.values());
    throw new InputError(
      `${path} has model.type=${model.type}, and only ${names} go on under torchrun. Use the format hf.`,
    );
  }
  const config = architectureOf(model).huggingFace.writeConfig(model, tokenizer);
  if (recipe.optim.name !== "adamw") {
    throw new InputError(
      `${path} has optim.name=${recipe.optim.name}, and train.py has only AdamW. Use the format hf.`,
    );
  }
  const unported = ["dropout", "attentionDropout", "capacityFactor", "loss"].find((field) => model[field]);
  if (unported) throw new InputError(`${path} has model.${unported}, which train.py lacks. Use the format hf.`);
  const checkpoint = await openWithOptimizer(store, source);
  const { step, progress } = checkpoint;
  const steps = options.steps ?? recipe.trainer.steps;
  if (steps <= step) {
    throw new InputError(`${path} is already at step ${step} of ${steps}. Give --steps a total above ${step}.`);
  }
  const optimizer = await openSafetensors(checkpoint.store, `${path}/${OPTIMIZER}`);
  const trained = lora.rank > 0 ? adapterSpecs(recipe) : weightSpecs(model);
  const moments = adamw.stateNames.flatMap((kind) =>
    trained.map((spec) => ({ ...spec, name: `${kind}.${spec.name}` })),
  );
  checkSource(moments, optimizer);
  const rows = await openRows(store, checkpoint, files);
  const script = await readScript();

  const held = asTrainedOn(weights, recipe);
  await writeTensors(store, `${folder}/model/model.safetensors`, weightSpecs(model), (name) => held.read(name));
  await writeJson(store, `${folder}/model/${CONFIG}`, config);
  if (tokenizer) await saveTokenizer(store, `${folder}/model`, tokenizer);
  if (lora.rank > 0) await writePeft(store, `${folder}/adapter`, recipe, weights, "../model");
  await writeTensors(store, `${folder}/${OPTIMIZER}`, moments, (name) => optimizer.read(name));
  await writeJson(store, `${folder}/state.json`, { step, updates: progress[0], position: step * data.globalBatch });
  await store.write(`${folder}/data.bin`, encodeRows(rows, data));
  await store.write(`${folder}/train.py`, script);
  await store.write(`${folder}/job.sbatch`, new TextEncoder().encode(batchFile(options)));
  // Last, so that an export that was cut short does not start.
  await writeJson(store, `${folder}/settings.json`, settingsOf(recipe, rows.size, steps));
  return differences(recipe);
}

async function openWithOptimizer(store: Store, { path, data, snapshot }: Source): Promise<Checkpoint> {
  if (data === undefined) {
    throw new InputError(
      `${path} has no optimizer state or data, so there is no run to continue. ` +
        "Train it for a step with model.from, and export that run.",
    );
  }
  return await openCheckpoint(snapshot ?? store, path, true).catch((error) => {
    if (!(error instanceof DamagedCheckpoint)) throw error;
    throw new InputError(`${error.message} The run cannot go on without its optimizer state. Give another checkpoint.`);
  });
}

async function openRows(store: Store, checkpoint: Checkpoint, files: FileOptions): Promise<Rows> {
  const { folder, tokenizer } = checkpoint;
  const { model, data, trainer } = checkpoint.recipe;
  const fix = "Put that data back, or resume the run for a step with data.path set to where it is now.";
  const { train, fingerprint } = await taskOf(model)
    .data.open({ store, model, data, seed: trainer.seed, tokenizer, files, trains: true, isGiven: () => true })
    .catch((error) => {
      if (!(error instanceof InputError)) throw error;
      throw new InputError(`The export needs the data that ${folder} was trained on. ${error.message}`);
    });
  if (fingerprint === checkpoint.data) return train;
  const cause = readDifferently(checkpoint);
  const advice = cause
    ? `${cause} If so, train it for a step with model.from, and export that run. If not: ${fix}`
    : fix;
  throw new InputError(`${data.path} is not the data that ${folder} was trained on. ${advice}`);
}
