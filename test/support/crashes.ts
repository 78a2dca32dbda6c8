import { readMetrics } from "./runs.ts";

export const overrides = { "model.layers": 1, "trainer.steps": 4, "trainer.checkpointEvery": 2, "trainer.keep": 1 };

/** All that must not depend on how often a run was cut off. */
export async function outcomeOf(store, run, step = 4) {
  const read = async (file) =>
    btoa(String.fromCharCode(...(await store.read(`${run}/checkpoints/step-${step}/${file}`)).slice(0, 50_000)));
  return {
    metrics: (await readMetrics(store, run)).map(({ step, loss, gradNorm, valLoss }) => [
      step,
      loss,
      gradNorm,
      valLoss,
    ]),
    weights: await read("model.safetensors"),
    hashes: JSON.parse(atob(await read("manifest.json"))).files,
  };
}

/** From its `failAt`th change on, the disk is full: a write changes nothing, and an append gets half way. */
export function fillingUp(store, failAt) {
  const disk = { changes: 0, isFull: () => ++disk.changes >= failAt };
  const full = () => Promise.reject(new Error("No space left on device"));
  const faulty = {
    stat: (path) => store.stat(path),
    read: (path, range) => store.read(path, range),
    list: (path) => store.list(path),
    write: (path, content) => (disk.isFull() ? full() : store.write(path, content)),
    remove: (path) => (disk.isFull() ? full() : store.remove(path)),
    append: (path, content) =>
      disk.isFull()
        ? store.append(path, content.subarray(0, content.length >> 1)).then(full)
        : store.append(path, content),
  };
  return { faulty, disk };
}
