/** The diffusion transformer: DiT, DiT-Llama, and with experts EC-DiT. */
import { drawClips } from "../../data/diffusion/draw.ts";
import { InputError } from "../../errors.ts";
import type { ShardingTable } from "../../graph/sharding.ts";
import type { Family } from "../family.ts";
import { type ClipBatch, clipBatch } from "./batch.ts";
import { completeDit, type DitConfig, ditFields } from "./config.ts";
import { clipData } from "./data.ts";
import { ditInput, ditOutput } from "./ends.ts";
import { ditLayer } from "./layers.ts";

const SPLITS: ShardingTable["splits"] = {
  q_proj: "output",
  k_proj: "output",
  v_proj: "output",
  o_proj: "input",
  q_norm: "partial",
  k_norm: "partial",
  text_k_proj: "cross",
  text_v_proj: "cross",
  words: "partial",
  places: "partial",
  router: "partial",
  gate_proj: "output",
  up_proj: "output",
  down_proj: "input",
};

/** No other library has this model, so its config.json is the recipe's model section. This is that file's version. */
const CONFIG_FORMAT = 1;

export const dit: Family<DitConfig, ClipBatch> = {
  fields: ditFields,
  complete: completeDit,
  data: clipData,
  batch: clipBatch,
  input: ditInput,
  layer: ditLayer,
  output: ditOutput,
  draw: drawClips,
  sharding: ({ heads, kvHeads, ffn, experts }) => ({
    splits: SPLITS,
    sharedByEnds: [],
    equalUnderTp: { "model.heads": heads, "model.kvHeads": kvHeads },
    unevenUnderTp: { "model.ffn": ffn },
    experts,
  }),
  huggingFace: {
    readConfig({ model_type: _, shardlab_format: format, ...model }) {
      // Whatever data it is given settles the length.
      if (format === CONFIG_FORMAT) return { model, data: { seqLength: 1, autoSeqLength: 1 } };
      throw new InputError(
        format === undefined ? "Only a DiT that Shardlab exported can be read." : "It is too new. Update Shardlab.",
      );
    },
    writeConfig(config) {
      const own = Object.entries(config).filter(([field]) => field !== "type" && field in ditFields.shape);
      return { model_type: config.type, shardlab_format: CONFIG_FORMAT, ...Object.fromEntries(own) };
    },
  },
};
