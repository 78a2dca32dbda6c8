// Families that break what the built-in ones take for granted.
import { decoderLayer, defineFamily, field, gatedMlp } from "shardlab/extend";

const withMlp = (widthOf) => (scope, config, index) =>
  decoderLayer(scope, config, index, (layer) => gatedMlp(layer.at("mlp"), { ...config, ffn: widthOf(config, index) }));

defineFamily({ name: "uneven", layer: withMlp(({ ffn }, index) => (index % 2 ? 8 * ffn : ffn)) });

// DiT has a field of this name, which is no part of its weights.
defineFamily({ name: "sized", fields: { sampleSize: field.whole(8) }, layer: withMlp(({ sampleSize }) => sampleSize) });

defineFamily({ name: "looped", layer: (scope, config) => withMlp(({ ffn }) => ffn)(scope, config, 0) });

defineFamily({
  name: "columns",
  layer: withMlp(({ ffn }) => ffn),
  sharding: () => ({ splits: { up_proj: "column" } }),
});

defineFamily({ name: "throws", layer: () => (activations) => activations.missing.shape });
