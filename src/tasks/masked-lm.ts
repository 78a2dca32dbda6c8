/**
 * Masked language modelling (MLM), which trains BERT. Some tokens are hidden, and the model restores each at its own
 * position from the text on both sides:
 *
 *   input    [CLS]   Call   [MASK]   Ishmael   .   [SEP]
 *   target     ·      ·      me         ·      ·     ·
 *
 * Only `data.maskRate` of the tokens are targets, whereas in causal language modelling all are. Each epoch hides
 * different ones. data/objectives/masking.ts chooses them.
 *
 * Devlin et al. 2018, "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding",
 * arXiv:1810.04805.
 */

import type { z } from "zod";
import { MOCK } from "../data/mock.ts";
import { type Frame, frameLength } from "../data/objectives/frame.ts";
import {
  collateMasked,
  framedWindow,
  masked,
  maskedPrompt,
  maskingOf,
  maskTokenOf,
} from "../data/objectives/masking.ts";
import { showMasked } from "../data/show-example.ts";
import { InputError } from "../errors.ts";
import { real } from "../fields.ts";
import { Mask } from "../graph/ops/attention.ts";
import type { BertBatch } from "../models/bert/bert.ts";
import type { BertConfig } from "../models/bert/config.ts";
import { tokenPlaces } from "../models/inputs.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { checkPrompt, paddedLength, type TextGenerator, type TextRequest } from "./generation.ts";
import type { DataRequest, DataSettings, Task, TrainingData } from "./task.ts";
import { hiddenStates, logitsAs, longest, passOfOne, readSequences } from "./token-outputs.ts";
import { checkTokenId, crossEntropyObjective, noRoomFor, openTokens, tokenFields } from "./tokens.ts";

const fields = tokenFields.extend({
  maskRate: real("a number above 0, up to 1", (value) => value > 0 && value <= 1).default(0.15),
});

type Settings = DataSettings & z.infer<typeof fields>;

/** A frame is the special tokens around a text, such as [CLS] and [SEP]. Without a tokenizer there are none. */
const NO_FRAME: Frame = { prefix: [], suffix: [] };
/** The run shows a sample on this text if no text is held out. */
const ANY_TEXT = "It was the end of the day.";

export const maskedLm: Task<BertConfig, BertBatch, LanguageHead> = {
  // Even the default tokenizer grows by a mask token, so only model.vocab settles the vocabulary.
  data: { fields, isSettled: (isGiven) => isGiven("model.vocab"), open },
  // The mask is not causal: a token attends to both sides.
  inputs: (_, shape) => ({ shape, mask: new Mask(shape.sequences, false, tokenPlaces(shape)) }),
  ...crossEntropyObjective,
  prediction: {
    passes({ vocab, maxPositions }, given) {
      const [sequences] = readSequences(given, ["tokens"], vocab);
      const length = longest(sequences);
      if (length > maxPositions) {
        throw new InputError(
          `A sequence has ${length} tokens, and this BERT has ${maxPositions} positions. Shorten it.`,
        );
      }
      return sequences.map((ids) => passOfOne(collateMasked([{ ids, labels: [] }], 1, length), length));
    },
    outputs(head, stages, { shape }) {
      const byName = {
        logits: () => logitsAs(head, stages[stages.length - 1], [1, shape.length]),
        hiddenStates: () => hiddenStates(stages.map(({ hidden }) => hidden)),
      };
      return { byName, usual: ["logits"] };
    },
  },
  text: { generate: fillMasks },
};

async function open(request: DataRequest<BertConfig, Settings>): Promise<TrainingData> {
  const { model, data } = request;
  const { tokenTypes } = model;
  const roomIn = (frame: Frame = NO_FRAME): number => data.seqLength - frameLength(frame);
  const { opened, vocab, tokenizer, batchedBy } = await openTokens(request, {
    specialsFor: (tokenizer) => [maskTokenOf(tokenizer)],
    objectiveFor: (chosen) => ({ kind: "masked", windowLength: Math.max(1, roomIn(chosen)), tokenTypes }),
  });
  if (!opened.rows && roomIn(tokenizer) < 1) {
    throw new InputError(
      `data.seqLength is ${data.seqLength}, which leaves no room for text between the tokenizer's start and end. Raise it.`,
      "data.seqLength",
    );
  }

  checkTokenId("model.paddingId", model.paddingId, vocab);

  // Rows that come with all their labels are masked already, and need no mask token.
  const needsMask = opened.rows?.hasUndrawn ?? true;
  const ownMask = tokenizer?.idOf(maskTokenOf(tokenizer));
  const hasMask = ownMask !== undefined && ownMask < vocab;
  if (needsMask && tokenizer && !hasMask) throw noRoomFor(maskTokenOf(tokenizer), 1, tokenizer, request);
  if (needsMask && !tokenizer && data.path !== MOCK) {
    opened.warnings.push(
      `There is no tokenizer, so the last token, ${vocab - 1}, is taken as the mask. Set data.tokenizer if it is not.`,
    );
  }
  const usable = Math.min(vocab, tokenizer?.vocab ?? vocab);
  const masking = maskingOf(data.maskRate, hasMask ? ownMask : vocab - 1, usable, tokenizer?.specials);

  const batched = batchedBy({
    draw: (sample, key) => masked(opened.rows ? sample : framedWindow(sample, tokenizer ?? NO_FRAME), key, masking),
    collate: (samples) => collateMasked(samples, data.globalBatch, data.seqLength),
    show: showMasked,
  });
  if (!tokenizer || !hasMask) return batched;
  const texts = opened.prompts.length > 0 ? opened.prompts : [ANY_TEXT];
  const prompts = texts.flatMap((text) => maskedPrompt(text, tokenizer, masking, roomIn(tokenizer)) ?? []);
  return { ...batched, prompts: prompts.map((prompt) => ({ prompt, raw: false })) };
}

/** Yields the prompt with its masks filled in. One forward pass fills them all, so no choice knows of another. */
async function* fillMasks(generator: TextGenerator, request: TextRequest<BertConfig>): AsyncIterable<string> {
  const { config, tokenizer, prompt } = request;
  const { prefix, suffix } = tokenizer;
  const mask = maskTokenOf(tokenizer);
  const maskId = tokenizer.idOf(mask);
  if (maskId === undefined) {
    throw new InputError(
      `The tokenizer ${tokenizer.name} has no ${mask}, so there is nothing to fill in. Train with one that has.`,
    );
  }
  const ids = [...prefix, ...tokenizer.encode(prompt), ...suffix];
  const places = [...ids.keys()].filter((place) => ids[place] === maskId);
  if (places.length === 0) {
    throw new InputError(
      `The prompt has no ${mask}, and a BERT only fills those in. Give one such as "It was ${mask} night."`,
    );
  }
  if (ids.length > config.maxPositions) {
    throw new InputError(
      `The prompt is ${ids.length} tokens, and this BERT has ${config.maxPositions} positions. Shorten it.`,
    );
  }
  checkPrompt(ids, config.vocab);

  const length = Math.min(paddedLength(ids.length), config.maxPositions);
  const chosen = await generator.choose(collateMasked([{ ids, labels: [] }], 1, length), length, places);
  for (const [index, place] of places.entries()) ids[place] = chosen[index];
  yield tokenizer.decode(ids.slice(prefix.length, ids.length - suffix.length));
}
