// Direct preference optimization (DPO) of a loaded model, with LoRA. It saves the run in runs/dpo.
//   deno run -A dpo.ts [MODEL] [STEPS]
// Rafailov et al. 2023, "Direct Preference Optimization: Your Language Model is Secretly a Reward Model",
// arXiv:2305.18290.
import { FolderStore, TrainedModel, Trainer } from "shardlab";
import * as nn from "shardlab/nn";

const [from = "hf://HuggingFaceTB/SmolLM2-135M-Instruct", steps = 10] = process.argv.slice(2);
/** How far the model may move from the reference. A larger β keeps it closer. */
const BETA = 0.1;
/** Each is a question, the answer that we prefer, and the one that we reject. */
const PREFERENCES = [
  ["What is 2 + 2?", "Four.", "Well, I think that it is four."],
  ["Name a colour.", "Blue.", "There are many, such as blue."],
  ["Is ice cold?", "Yes.", "Most people would say so."],
  ["Name an animal.", "A cat.", "One example is the cat."],
];

const store = new FolderStore(".");
const cache = new FolderStore(".cache");
const reference = await TrainedModel.open(store, from, { cache });

// A sample is a pair of chats, padded to one length. The mask is 1 on the tokens of each answer.
const chats = PREFERENCES.flatMap(([question, ...answers]) =>
  answers.map((answer) => {
    const prompt = [{ role: "user", content: question }];
    const ids = reference.tokenize([...prompt, { role: "assistant", content: answer }]);
    return { ids, answerStart: reference.tokenize(prompt).length };
  }),
);
const length = Math.max(...chats.map(({ ids }) => ids.length));
const tokens = chats.map(({ ids }) => Array.from({ length }, (_, at) => ids[at] ?? 0));
const mask = chats.map(({ ids, answerStart }) =>
  Array.from({ length }, (_, at) => Number(at >= answerStart && at < ids.length)),
);

// The reference model never changes, so its log-probabilities are computed once and become data.
const referenceLogProbs = (await reference.predict({ tokens }, ["logProbs"])).logProbs.values;

nn.defineLoss({
  name: "dpo",
  tokens: [2, length],
  inputs: { mask: nn.floats([2, length]), referenceLogProbs: nn.floats([2, length]) },
  loss({ logProbs, referenceLogProbs, mask }) {
    // An answer's reward is β times the log of how much likelier it has become. [batch, 2, length] → [batch, 2]
    const rewards = nn.mul(BETA, nn.sum(nn.mul(nn.sub(logProbs, referenceLogProbs), mask), -1));
    const margin = nn.sub(nn.slice(rewards, 1, 0, 1), nn.slice(rewards, 1, 1, 2)); // Preferred minus rejected.
    return nn.neg(nn.mean(nn.logSigmoid(margin)));
  },
  data: () => ({ train: { tokens, mask, referenceLogProbs } }),
});

const recipe = {
  model: { from, loss: "dpo" },
  data: { globalBatch: 2, split: "100,0,0", shuffle: false },
  optim: { lr: 5e-4, schedule: "constant", weightDecay: 0 },
  lora: { rank: 8, alpha: 16 },
  trainer: { steps },
};
const trainer = await Trainer.open(recipe, { store, cache, out: "runs/dpo" });
await trainer.run({ onStep: ({ step, loss }) => console.log(`Step ${step}: loss ${loss.toFixed(6)}`) });
for (const base of [true, false]) {
  const answer = await trainer.generate("Name a fruit.", { base, temperature: 0, tokens: 24 });
  console.log(base ? "Before:" : "After:", answer);
}
await trainer.close();
