/**
 * Sequence-to-sequence learning, which trains T5. The encoder reads a source, and the decoder predicts a target token
 * by token, given the true tokens before each (teacher forcing). The source is the batch's conditioning sequence.
 *
 * Data that has pairs, such as questions and answers, is used as it is. Plain text is made into pairs by span
 * corruption, which replaces random spans with sentinel tokens and asks for what each one replaced:
 *
 *   text     Call me Ishmael. Some years ago
 *   source   Call <0> Some years <1>
 *   target   <0> me Ishmael. <1> ago
 *
 * Raffel et al. 2019, "Exploring the Limits of Transfer Learning with a Unified Text-to-Text Transformer",
 * arXiv:1910.10683.
 */

import type { z } from "zod";
import type { Sample } from "../data/dataset.ts";
import { MOCK } from "../data/mock.ts";
import { frameLength, sourceFrame } from "../data/objectives/frame.ts";
import { collatePairs, sourceFields } from "../data/objectives/pairs.ts";
import { corrupted, sentinelNames, spanCounts, textLengthFor } from "../data/objectives/spans.ts";
import { randomKey } from "../data/random.ts";
import { showPair } from "../data/show-example.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { real, whole } from "../fields.ts";
import { Mask } from "../graph/ops/attention.ts";
import type { BatchShape } from "../models/architecture.ts";
import { conditioningInput, tokenPlaces } from "../models/inputs.ts";
import type { T5Config } from "../models/t5/config.ts";
import type { T5Batch } from "../models/t5/layers.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { range, roundUp } from "../util/math.ts";
import { checkPrompt, type EncodedPrompt, paddedLength, type TextGenerator, type TextRequest } from "./generation.ts";
import type { DataRequest, DataSettings, Task, TrainingData } from "./task.ts";
import { hiddenStates, logitsAs, longest, passOfOne, readSequences, targetLogProbs } from "./token-outputs.ts";
import {
  checkTokenId,
  crossEntropyObjective,
  noRoomFor,
  type OpenedTokens,
  openTokens,
  tokenFields,
} from "./tokens.ts";

const fields = tokenFields.extend({
  /** The decoder's length, where `seqLength` is the encoder's. Unless it is given, the data settles it. */
  targetLength: whole(1, 2 ** 20).optional(),
  /** The length that the data settled, if it did. While `targetLength` equals this, other data may settle it again. */
  autoTargetLength: whole(1).optional(),
  /** Span corruption cuts out this share of the tokens, in spans whose mean length is `spanLength`. */
  noiseRate: real("a number above 0, up to 0.9", (value) => value > 0 && value <= 0.9).default(0.15),
  spanLength: real("a number from 1 to 100", (value) => value >= 1 && value <= 100).default(3),
});

type Settings = DataSettings & z.infer<typeof fields>;
type Request = DataRequest<T5Config, Settings>;

/** T5 has this many sentinels. Adding them all keeps the vocabulary the same from one sequence length to another. */
const USUAL_SENTINELS = 100;
const LENGTH_STEP = 8;
/** Stands in for the tokenizer of ids that come without one. Token 1 is T5's own end of text. */
const BARE = { prefix: [], suffix: [], stops: [1] };
const PROMPTS = { count: 3, mostTokens: 96 };

/** How a dataset's samples become pairs. Samples that are pairs already need no `draw`. */
interface Pairing {
  draw?(sample: Sample, key: number): Sample;
  /** The length that the targets need. */
  targetLength: number;
  prompts: string[];
}

export const seq2seq: Task<T5Config, T5Batch, LanguageHead> = {
  data: {
    fields,
    isSettled: (isGiven) => isGiven("model.vocab") && isGiven("data.targetLength"),
    lengths: (data: Settings) => ({ positions: data.targetLength ?? data.seqLength, sideLength: data.seqLength }),
    open,
  },
  inputs,
  ...crossEntropyObjective,
  prediction: {
    passes({ vocab, startId }, given) {
      const [sources, targets] = readSequences(given, ["source", "tokens"], vocab);
      const shape = { rows: 1, seqLength: longest(sources), targetLength: longest(targets), startId };
      const batches = sources.map((ids, at) => collatePairs([{ ids, labels: targets[at] }], shape));
      return batches.map((batch) => passOfOne(batch, shape.targetLength, shape.seqLength));
    },
    outputs(head, stages, { shape }, { layers: encoderLayers }) {
      const [last, sizes] = [stages[stages.length - 1], [1, shape.length]];
      const byName = {
        logits: () => logitsAs(head, last, sizes),
        logProbs: () => targetLogProbs(head, last, shape, sizes),
        hiddenStates: () => hiddenStates(stages.slice(encoderLayers).map(({ target }) => target)),
      };
      return { byName, usual: ["logits"] };
    },
  },
  text: { generate: answerSource, blankPrompt: (config, { sideLength }) => encodePrompt(config, [], sideLength) },
};

/**
 * The encoder sees its whole source, the decoder sees only earlier targets, and cross-attention sees the whole source.
 */
function inputs(_: T5Config, shape: BatchShape): T5Batch {
  const { sequences } = shape;
  const [positions, segments] = ["sourcePositions", "sourceSegments"].map((name) => conditioningInput(shape, name));
  const [source, target] = [{ positions, segments }, tokenPlaces(shape)];
  const masks = {
    source: new Mask(sequences, false, source),
    target: new Mask(sequences, true, target),
    cross: new Mask(sequences, false, target, source),
  };
  return { shape, masks };
}

async function open(request: Request): Promise<TrainingData> {
  const { model, data } = request;
  const given = data.targetLength === data.autoTargetLength ? undefined : data.targetLength;
  const longest = given ?? Math.max(data.seqLength, LENGTH_STEP);
  const tokens = await openTokens(request, {
    specialsFor: (tokenizer) => sentinelNames(Math.max(USUAL_SENTINELS, windowOf(data, tokenizer).spans)),
    objectiveFor: (chosen) => ({ kind: "pair", windowLength: windowOf(data, chosen).length, targetLength: longest }),
  });
  const { opened, vocab, batchedBy } = tokens;
  checkTokenId("model.startId", model.startId, vocab);
  const pairing: Pairing = opened.rows
    ? {
        // Packed targets fill whatever room there is.
        targetLength: data.packing ? longest : Math.min(longest, roundUp(opened.rows.longestLabels, LENGTH_STEP)),
        prompts: opened.prompts,
      }
    : await spanCorruption(tokens, request, given);

  const targetLength = given ?? pairing.targetLength;
  const shape = { rows: data.globalBatch, seqLength: data.seqLength, targetLength, startId: model.startId };
  const batched = batchedBy({ draw: pairing.draw, collate: (samples) => collatePairs(samples, shape), show: showPair });
  const lengths = { targetLength, autoTargetLength: given ? undefined : targetLength };
  return {
    ...batched,
    prompts: pairing.prompts.map((prompt) => ({ prompt, raw: false })),
    settled: { ...batched.settled, data: { ...batched.settled.data, ...lengths } },
  };
}

/**
 * The `length` of text whose corrupted source fills `seqLength`, the number of `spans` in it, and the lengths of its
 * `source` and `target`, with their start and end tokens.
 */
function windowOf(data: Settings, tokenizer?: Tokenizer): Record<"length" | "spans" | "source" | "target", number> {
  const around = frameLength(sourceFrame(tokenizer ?? BARE));
  const length = textLengthFor(data.seqLength - around, data);
  const { spans, source, target } = spanCounts(length, data);
  return { length, spans, source: source + around, target: target + 1 };
}

async function spanCorruption(tokens: OpenedTokens, request: Request, targetLength?: number): Promise<Pairing> {
  const [{ data }, { tokenizer }] = [request, tokens];
  const { spans, source, target } = windowOf(data, tokenizer);
  if (data.packing) {
    throw new InputError(
      "data.packing is for T5's pairs, and windows of text fill every sequence already. Leave it out.",
      "data.packing",
    );
  }
  for (const [field, length, needed] of [
    ["data.seqLength", data.seqLength, source],
    ["data.targetLength", targetLength ?? target, target],
  ] as const) {
    if (length < needed)
      throw new InputError(`${field} is ${length}, but span corruption needs ${needed}. Raise it.`, field);
  }

  const sentinels = sentinelsOf(spans, tokens, request);
  const [{ prefix, suffix }, [end]] = [sourceFrame(tokenizer ?? BARE), (tokenizer ?? BARE).stops];
  const { validation } = tokens.opened;
  const shown = tokenizer && data.path !== MOCK ? range(Math.min(PROMPTS.count, validation.size)) : [];
  const prompts = await Array.fromAsync(shown, async (index) => {
    const text = Array.from((await validation.sample(index)).ids).slice(0, PROMPTS.mostTokens);
    return tokenizer?.decode(corrupted(text, randomKey(0, "prompt", index), data, sentinels).ids) ?? "";
  });
  return {
    draw(sample, key) {
      const { ids, labels } = corrupted(sample.ids, key, data, sentinels);
      return { ids: [...prefix, ...ids, ...suffix], labels: [...labels, end] };
    },
    targetLength: roundUp(target, LENGTH_STEP),
    prompts,
  };
}

/** The sentinels' ids. Without a tokenizer they count down from the top of the vocabulary, as T5's own do. */
function sentinelsOf(count: number, { vocab, tokenizer, opened }: OpenedTokens, request: Request): number[] {
  if (tokenizer) {
    const ids = sentinelNames(count).map((name) => tokenizer.idOf(name) ?? vocab);
    if (ids.every((id) => id < vocab)) return ids;
    const wanted = sentinelNames(Math.max(USUAL_SENTINELS, count));
    const missing = wanted.filter((name) => tokenizer.idOf(name) === undefined);
    throw noRoomFor("sentinels such as <extra_id_0>", missing.length, tokenizer, request);
  }
  if (request.data.path !== MOCK) {
    if (count >= vocab - 1) {
      throw new InputError(
        `This data.seqLength needs ${count} sentinels, and model.vocab is only ${vocab}. Lower the one or raise the other.`,
      );
    }
    opened.warnings.push(
      `There is no tokenizer, so tokens ${vocab - count} to ${vocab - 1} are taken as the sentinels, and ${BARE.stops[0]} as the end. ` +
        "Set data.tokenizer if they are not.",
    );
  }
  return range(count).map((index) => vocab - 1 - (index % vocab));
}

/** The encoder reads the prompt, and the decoder writes its target, including any sentinels. */
async function* answerSource(generator: TextGenerator, request: TextRequest<T5Config>): AsyncIterable<string> {
  const { config, tokenizer, prompt } = request;
  const text = [...tokenizer.encode(prompt)];
  checkPrompt(text, config.vocab);
  const { prefix, suffix } = sourceFrame(tokenizer);
  const ids = [...prefix, ...text, ...suffix];

  // After the start token, the first word would be decoded with a space that is no part of the text.
  let hasStraySpace = tokenizer.decode([config.startId, ...tokenizer.encode("a")]).endsWith(" a");
  for await (const piece of generator.continue(encodePrompt(config, ids, paddedLength(ids.length)))) {
    yield hasStraySpace ? piece.replace(/^ /, "") : piece;
    hasStraySpace &&= piece === "";
  }
}

/** The decoder begins with only its start token, and the source's `ids` are padded to `length`. */
function encodePrompt({ startId }: T5Config, ids: number[], length: number): EncodedPrompt {
  return { tokens: [startId], conditioning: { length, fields: sourceFields([{ ids }], 1, length) } };
}
