import { TrainedModel } from "../../src/index.ts";
import { copyOfFixtures, editJson } from "./fixture-copy.ts";
import { TEXT, TINY, train } from "./runs.ts";

const TOKENIZER = "cases/adapter-loses-stops/base";

/**
 * The files of a ChatML model with a token for each byte. Its weights are large and random, so that one wrong entry in
 * the KV cache changes its answer. With `isAscii` its likeliest token is a printable character, and otherwise most of
 * its answers are broken UTF-8, which tokenizes to other ids than were drawn.
 */
export async function makeChatModels() {
  const store = await copyOfFixtures(TOKENIZER);
  await store.write("text.txt", new TextEncoder().encode(TEXT));
  const overrides = { "model.type": "llama", "model.initStd": 0.3, "data.tokenizer": TOKENIZER, "trainer.steps": 1 };
  await train({ store, overrides: { ...overrides, "trainer.evalBatches": 1 }, out: "run" }, { base: TINY });
  const model = await TrainedModel.open(store, "run");
  const printable = new Set(model.tokenize("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"));
  let count = 0;

  async function add({ template = "", context = 1024, isAscii = true } = {}): Promise<string> {
    const folder = `model-${count++}`;
    await model.export(folder);
    await editJson(store, `${folder}/config.json`, { max_position_embeddings: context });
    if (template) await store.write(`${folder}/chat_template.jinja`, new TextEncoder().encode(template));
    if (!isAscii) return folder;
    const file = (await store.read(`${folder}/model.safetensors`)).slice();
    const start = 8 + new DataView(file.buffer).getUint32(0, true);
    const { shape, data_offsets } = JSON.parse(new TextDecoder().decode(file.subarray(8, start)))["lm_head.weight"];
    for (let id = 0; id < shape[0]; id++) {
      const row = start + data_offsets[0] + 4 * id * shape[1];
      if (!printable.has(id)) file.fill(0, row, row + 4 * shape[1]);
    }
    await store.write(`${folder}/model.safetensors`, file);
    return folder;
  }
  return { store, add };
}
