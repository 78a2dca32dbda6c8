// A transformer with a feed-forward block of your own, on four ranks: tensor and pipeline parallelism, two of each.
//   deno run -A own-block.ts [STEPS]
import { Trainer } from "shardlab";
import { decoderLayer, defineFamily, residualStd } from "shardlab/extend";
import * as nn from "shardlab/nn";

/**
 * An MLP whose activation, x · sigmoid(β · x), learns its β for each unit. That is Swish, from Ramachandran et al. 2017,
 * arXiv:1710.05941. It is written for one device, and needs no kernel and no backward pass.
 */
function swishMlp(scope: nn.Scope, hidden: number, ffn: number, outStd: number): (x: nn.Tensor) => nn.Tensor {
  const expand = nn.linear(scope.at("up_proj"), hidden, ffn, { bias: false });
  const beta = nn.parameter(scope.at("swish.beta"), [ffn], { constant: 1 });
  const contract = nn.linear(scope.at("down_proj"), ffn, hidden, { bias: false, std: outStd });
  return (x) => {
    const units = expand(x); // [tokens, hidden] → [tokens, ffn]
    const activated = nn.mul(units, nn.sigmoid(nn.mul(beta, units))); // These three ops fuse into one launch.
    return contract(activated); // [tokens, ffn] → [tokens, hidden]
  };
}

// The family keeps Llama's data, embedding, attention and loss, so it also generates text.
defineFamily({
  name: "swish",
  layer: (root, config, index) =>
    decoderLayer(root, config, index, (layer) =>
      swishMlp(layer.at("mlp"), config.hidden, config.ffn, residualStd(config)),
    ),
  // Tensor parallelism gives each rank half of the units: their outputs of up_proj (column-parallel), their β, and their
  // inputs of down_proj (row-parallel). Pipeline parallelism cuts between layers, and needs nothing from the model.
  sharding: () => ({ splits: { up_proj: "output", swish: "output", down_proj: "input" } }),
});

const trainer = await Trainer.open({
  model: { type: "swish", layers: 4, hidden: 64, ffn: 192, initStd: 0.06 },
  optim: { lr: 6e-3, minLr: 3e-4, warmupSteps: 20 },
  parallel: { tp: 2, pp: 2, transport: "shared" },
  trainer: { steps: Number(process.argv[2] ?? 200) },
});
console.log(`${trainer.parameters} parameters on ${trainer.ranks.length} ranks`);
await trainer.run({
  onStep({ step, loss }) {
    if (step === 1 || step % 10 === 0) console.log(`Step ${step}: loss ${loss.toFixed(3)}`);
  },
});
console.log(`The ${await trainer.generate("The ", { tokens: 60 })}`);
await trainer.close();
