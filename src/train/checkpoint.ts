/**
 * A checkpoint is a folder of whole tensors:
 *   model.safetensors       the weights, under Hugging Face's names
 *   optimizer.safetensors   means.NAME and variances.NAME
 *   ema.safetensors         their moving average, with optim.ema
 *   manifest.json           written last, so a folder without it is unfinished
 */
import { z } from "zod";
import { InputError, withContext } from "../errors.ts";
import { openSafetensors, type TensorSource, writeSafetensors } from "../io/safetensors.ts";
import type { Store } from "../io/store.ts";
import { readJson, writeJson } from "../io/text.ts";
import type { Pinned } from "../kernels/tuning.ts";
import type { Cluster } from "./cluster.ts";
import { resolveRecipe } from "./recipe.ts";
import type { Recipe } from "./recipe-fields.ts";
import { checkSource, gather, scatter } from "./whole-tensors.ts";

export const MANIFEST = "manifest.json";
const CHECKPOINT_FORMAT = 1;
const MOMENTS = ["means", "variances"] as const;

const manifestSchema = z.object({
  step: z.int().nonnegative(),
  /** The updates made, which leaves out refused steps, and AdamW's two bias corrections. */
  progress: z.array(z.number()).length(3),
  /** The data's fingerprint. */
  data: z.string(),
  /** The kernel variants that overruled the defaults, and the adapter that they were chosen for. */
  tuning: z.object({ adapter: z.string(), pinned: z.record(z.string(), z.string()) }),
  recipe: z.record(z.string(), z.unknown()),
});

export interface Checkpoint {
  folder: string;
  step: number;
  progress: number[];
  data: string;
  tuning: { adapter: string; pinned: Pinned };
  recipe: Recipe;
  weights: TensorSource;
  averages?: TensorSource;
}

export async function saveCheckpoint(
  store: Store,
  folder: string,
  cluster: Cluster,
  run: Pick<Checkpoint, "step" | "data" | "recipe">,
): Promise<void> {
  const { specs } = cluster;
  const moments = MOMENTS.flatMap((kind) => specs.map(({ name, shape }) => ({ name: `${kind}.${name}`, shape })));
  async function* momentValues(): AsyncGenerator<Float32Array> {
    for (const kind of MOMENTS) yield* gather(cluster, kind);
  }
  await writeSafetensors(store, `${folder}/model.safetensors`, specs, gather(cluster, "weights"));
  await writeSafetensors(store, `${folder}/optimizer.safetensors`, moments, momentValues());
  if (run.recipe.optim.ema)
    await writeSafetensors(store, `${folder}/ema.safetensors`, specs, gather(cluster, "averages"));
  const [progress] = await cluster.all((rank) => rank.readProgress());
  const tuning = { adapter: cluster.summaries[0].adapter.name, pinned: cluster.pinned };
  await writeJson(store, `${folder}/${MANIFEST}`, { format: CHECKPOINT_FORMAT, progress, tuning, ...run });
}

export async function openCheckpoint(store: Store, folder: string): Promise<Checkpoint> {
  const path = `${folder}/${MANIFEST}`;
  const json = await readJson(store, path);
  const format = (json as { format?: unknown } | null)?.format;
  if (typeof format === "number" && format > CHECKPOINT_FORMAT) {
    throw new InputError(`${path} has format ${format}, and we read up to ${CHECKPOINT_FORMAT}. Update Shardlab.`);
  }
  const manifest = manifestSchema.safeParse(json);
  if (format !== CHECKPOINT_FORMAT || !manifest.success) {
    throw new InputError(
      `${path} is damaged, or is not a checkpoint's manifest. Delete that folder to use an earlier one.`,
    );
  }
  const recipe = withContext(path, () => resolveRecipe(manifest.data.recipe));
  const weights = await openSafetensors(store, `${folder}/model.safetensors`);
  const averages = recipe.optim.ema ? await openSafetensors(store, `${folder}/ema.safetensors`) : undefined;
  return { ...manifest.data, folder, recipe, weights, averages };
}

export async function restoreOptimizer(
  store: Store,
  { folder, progress }: Checkpoint,
  cluster: Cluster,
): Promise<void> {
  const file = await openSafetensors(store, `${folder}/optimizer.safetensors`);
  const { specs } = cluster;
  for (const kind of MOMENTS) {
    checkSource(
      specs.map((spec) => ({ ...spec, name: `${kind}.${spec.name}` })),
      file,
    );
    await scatter(cluster, kind, { read: (name) => file.read(`${kind}.${name}`) });
  }
  await cluster.all((rank) => rank.writeProgress(progress));
}
