/** From text or rows of ids to masked rows. */
import type { z } from "zod";
import type { Rows } from "../../data/batch.ts";
import type { Dataset, Sample } from "../../data/dataset.ts";
import { MOCK } from "../../data/mock.ts";
import { drawnRows } from "../../data/objectives/draws.ts";
import { type Frame, frameLength } from "../../data/objectives/frame.ts";
import {
  collateMasked,
  framedWindow,
  masked,
  maskedPrompt,
  maskingOf,
  maskTokenOf,
} from "../../data/objectives/masking.ts";
import { showMasked } from "../../data/show-example.ts";
import { InputError } from "../../errors.ts";
import { real } from "../../fields.ts";
import type { DataSettings, FamilyData } from "../family.ts";
import { noRoomFor, openTokens, tokenFields } from "../token-data.ts";
import type { BertConfig } from "./config.ts";

const fields = tokenFields.extend({
  maskRate: real("a number above 0, up to 1", (value) => value > 0 && value <= 1).default(0.15),
});

type Settings = DataSettings & z.infer<typeof fields>;

const NO_FRAME: Frame = { prefix: [], suffix: [] };
/** For the run's sample, when no text is held out. */
const ANY_TEXT = "It was the end of the day.";

export const maskedData: FamilyData<BertConfig, Settings> = {
  fields,
  // Even the default tokenizer grows, by its mask.
  isSettled: (isGiven) => isGiven("model.vocab"),

  async open(request) {
    const { model, data, seed, trains } = request;
    const roomIn = (frame: Frame = NO_FRAME): number => data.seqLength - frameLength(frame);
    const { opened, vocab, common } = await openTokens(request, {
      specialsFor: (tokenizer) => [maskTokenOf(tokenizer)],
      objectiveFor(tokenizer) {
        return { kind: "masked", windowLength: Math.max(1, roomIn(tokenizer)), tokenTypes: model.tokenTypes };
      },
    });
    const { tokenizer, warnings } = common;
    if (!opened.rows && roomIn(tokenizer) < 1) {
      throw new InputError(
        `data.seqLength is ${data.seqLength}, which leaves no room for text between the tokenizer's start and end. Raise it.`,
        "data.seqLength",
      );
    }

    if (model.paddingId >= vocab) {
      throw new InputError(
        `model.paddingId is ${model.paddingId}, but the vocabulary has only ${vocab} tokens. Lower it.`,
        "model.paddingId",
      );
    }

    const needsMask = opened.rows?.hasUndrawn ?? true;
    const ownMask = tokenizer?.idOf(maskTokenOf(tokenizer));
    const hasMask = ownMask !== undefined && ownMask < vocab;
    if (needsMask && tokenizer && !hasMask) throw noRoomFor(maskTokenOf(tokenizer), 1, tokenizer, request);
    if (needsMask && !tokenizer && data.path !== MOCK) {
      warnings.push(
        `There is no tokenizer, so the last token, ${vocab - 1}, is taken as the mask. Set data.tokenizer if it is not.`,
      );
    }
    const usable = Math.min(vocab, tokenizer?.vocab ?? vocab);
    const masking = maskingOf(data.maskRate, hasMask ? ownMask : vocab - 1, usable, tokenizer?.specials);

    const draw = (sample: Sample, key: number): Sample =>
      masked(opened.rows ? sample : framedWindow(sample, tokenizer ?? NO_FRAME), key, masking);
    const rowsOf = (dataset: Dataset, drawSeed?: number): Rows =>
      drawnRows(dataset, drawSeed, draw, (samples) => collateMasked(samples, data.globalBatch, data.seqLength));
    const texts = opened.prompts.length > 0 ? opened.prompts : [ANY_TEXT];
    const prompts =
      tokenizer && hasMask
        ? texts.flatMap((text) => maskedPrompt(text, tokenizer, masking, roomIn(tokenizer)) ?? [])
        : [];
    return {
      ...common,
      train: rowsOf(opened.train, trains ? seed : undefined),
      validation: rowsOf(opened.validation),
      showExample: async () => showMasked(draw(await opened.train.sample(0), seed), tokenizer),
      prompts: prompts.map((prompt) => ({ prompt, raw: false })),
    };
  },
};
