// A hub on 127.0.0.1 that a page may read, with one tiny chat model: org/tiny, and the same behind a token as org/private.
import { createHash } from "node:crypto";
import { MemoryStore, recipes, TrainedModel, Trainer } from "../../src/index.ts";
import { type Server, serve } from "../io/hub-server.ts";
import { TEXT } from "../support/runs.ts";

export const TOKEN = "hf_onlyForThisTest";

export type ModelFiles = Record<string, Uint8Array>;

const TEMPLATE =
  "{% for m in messages %}{% if m.role == 'user' %}Q: {{ m.content }}\n{% else %}A:{{ m.content }}{{ eos_token }}" +
  "{% endif %}{% endfor %}{% if add_generation_prompt %}A:{% endif %}";

export const CORS = { "Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "Authorization, Range" };

/** It has learnt one sentence, so that it has something to say before it is fine-tuned. */
export async function makeTinyModel(): Promise<ModelFiles> {
  const store = new MemoryStore({ "text.txt": TEXT });
  const overrides = { "data.path": "text.txt", "model.layers": 2, "data.globalBatch": 4, "trainer.steps": 25 };
  const trainer = await Trainer.open(recipes["mini-llama"].recipe, { overrides, store, out: "run" });
  await trainer.run().finally(() => trainer.close());
  await (await TrainedModel.open(store, "run")).export("model");
  const files: ModelFiles = { "chat_template.jinja": new TextEncoder().encode(TEMPLATE) };
  for (const name of await store.list("model")) files[name] ??= await store.read(`model/${name}`);
  return files;
}

export function serveHub(files: ModelFiles): Server {
  const entries = Object.entries(files).map(([path, content]) => {
    const oid = createHash("sha1").update(`blob ${content.length}\0`).update(content).digest("hex");
    return { type: "file", path, size: content.length, oid };
  });
  const headers = CORS;
  return serve((request, { pathname }) => {
    if (request.method === "OPTIONS") return new Response(null, { headers });
    const [, name, action, file] = /\/org\/(tiny|private)\/(revision|tree|resolve)\/[^/]+\/?(.*)$/.exec(pathname) ?? [];
    if (name === "private" && request.headers.get("Authorization") !== `Bearer ${TOKEN}`) {
      return new Response(null, { status: 401, headers });
    }
    if (action === "revision") return Response.json({ sha: entries[0].oid }, { headers });
    if (action === "tree") return Response.json(entries, { headers });
    return new Response(files[file], { status: file in files ? 200 : 404, headers });
  });
}
