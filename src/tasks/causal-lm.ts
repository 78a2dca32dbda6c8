/**
 * Causal language modelling, which trains GPT and Llama. Each position predicts the next token from those up to it:
 *
 *   input    Call   me        Ishmael   .
 *   target   me     Ishmael   .         Some
 *
 * A causal mask hides later tokens, so one forward pass trains on every position at once. Generation is the same
 * prediction in a loop, with each drawn token appended to the input. Supervised fine-tuning is this task too: the data
 * then leaves the prompt's tokens without targets.
 *
 * Radford et al. 2018, "Improving Language Understanding by Generative Pre-Training".
 */
import { collate } from "../data/batch.ts";
import { showNextTokens } from "../data/show-example.ts";
import { Mask } from "../graph/ops/attention.ts";
import { rotaryTable } from "../graph/ops/rotary-table.ts";
import type { BatchShape } from "../models/architecture.ts";
import type { CausalBatch, TokenBatch } from "../models/decoder/attention.ts";
import type { CausalConfig, DecoderConfig } from "../models/decoder/config.ts";
import { tokenInput, tokenPlaces } from "../models/inputs.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { range } from "../util/math.ts";
import { promptTokens } from "./generation.ts";
import type { DataRequest, Task, TrainingData } from "./task.ts";
import { hiddenStates, logitsAs, longest, nextTokenLogProbs, passOfOne, readSequences } from "./token-outputs.ts";
import { crossEntropyObjective, openTokens, tokenFields } from "./tokens.ts";

/** For a model that learns a vector for each position, as GPT-2 does. */
export const causalLmWithoutRope: Task<CausalConfig, CausalBatch, LanguageHead> = {
  data: { fields: tokenFields, isSettled: (isGiven) => isGiven("model.vocab") || !isGiven("data.tokenizer"), open },
  inputs,
  ...crossEntropyObjective,
  prediction: {
    passes({ vocab }, given) {
      const [sequences] = readSequences(given, ["tokens"], vocab);
      const length = longest(sequences);
      return sequences.map((ids) => passOfOne(collate([{ ids, labels: ids }], 1, length), length));
    },
    outputs(head, stages, { shape }) {
      const [last, sizes] = [stages[stages.length - 1], [1, shape.length]];
      const byName = {
        logits: () => logitsAs(head, last, sizes),
        logProbs: () => nextTokenLogProbs(head, last, shape, sizes),
        hiddenStates: () => hiddenStates(stages.map(({ hidden }) => hidden)),
      };
      return { byName, usual: ["logits"] };
    },
  },
  text: {
    generate: (generator, request) => generator.continue({ tokens: promptTokens(request) }),
    blankPrompt: (_, { positions }) => ({ tokens: range(positions) }),
    continuesPrompt: true,
    isInspectable: true,
  },
};

export const causalLm: Task<DecoderConfig, TokenBatch, LanguageHead> = {
  ...causalLmWithoutRope,
  inputs(config, shape) {
    const batch = inputs(config, shape);
    const table = rotaryTable(shape.positions, config.headDim, config.ropeTheta, config);
    return { ...batch, rotary: { positions: batch.mask.queries.positions, table } };
  },
};

/** The token ids and the causal mask, which all layers share. */
function inputs(config: CausalConfig, shape: BatchShape): CausalBatch {
  const [tokens, places] = [tokenInput(shape, "tokens"), tokenPlaces(shape)];
  const mask = new Mask(shape.sequences, true, places, places, config.slidingWindow);
  return { shape, tokens, segments: places.segments, mask };
}

async function open(request: DataRequest<CausalConfig>): Promise<TrainingData> {
  const { globalBatch, seqLength } = request.data;
  const { opened, tokenizer, batchedBy } = await openTokens(request);
  if (tokenizer?.chat && !opened.promptsAreChat && !opened.isTokenized) {
    opened.notes.push(
      "The model has a chat template and this data is not chat, so give generate --raw to continue a text.",
    );
  }

  return {
    ...batchedBy({ collate: (samples) => collate(samples, globalBatch, seqLength), show: showNextTokens }),
    prompts: opened.prompts.map((prompt) => ({ prompt, raw: !opened.promptsAreChat })),
  };
}
