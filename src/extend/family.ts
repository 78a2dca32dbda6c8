/**
 * A plugin's family is a decoder that is trained by causal language modelling. The plugin gives its layer, and gets
 * Llama's config, input and head wherever it says nothing else.
 */
import { z } from "zod";
import { InputError } from "../errors.ts";
import { addFamily, FAMILIES } from "../families.ts";
import { flag, oneOf, positive, real, whole } from "../fields.ts";
import type { Scope } from "../graph/scope.ts";
import { type ShardingTable, SPLITS } from "../graph/sharding.ts";
import type { Activations, Architecture, Layer } from "../models/architecture.ts";
import { completeDecoder, type DecoderConfig, decoderFields } from "../models/decoder/config.ts";
import { decoderHead, type TokenBatch } from "../models/decoder/decoder.ts";
import { decoderSharding } from "../models/decoder/sharding.ts";
import { DECODER_TIES } from "../models/decoder/spare-weights.ts";
import { readData, TOKENIZER_KEY, tokenizerKey } from "../models/hugging-face/common-keys.ts";
import { Settings } from "../models/hugging-face/config-json.ts";
import type { HuggingFaceFormat } from "../models/hugging-face/format.ts";
import { readOwnConfig, writeOwnConfig } from "../models/hugging-face/own-config.ts";
import type { LanguageHead } from "../models/transformer.ts";
import { causalLm } from "../tasks/causal-lm.ts";
import { decoderInput, type OutputStage, REPLACEABLE_FIELDS, withoutOwnFields } from "./decoder-parts.ts";
import { A_FUNCTION, checkDefinition, optional, type Rule } from "./definition.ts";
import { withUserLine } from "./user-line.ts";

/** The kinds of a family's own fields. Each takes the default first. */
export const field = {
  whole: (fallback: number, min = 0): z.ZodType<number> => whole(min).default(fallback),
  real: (fallback: number): z.ZodType<number> => real("a number", Number.isFinite).default(fallback),
  positive: (fallback: number): z.ZodType<number> => positive.default(fallback),
  flag: (fallback: boolean): z.ZodType<boolean> => flag.default(fallback),
  oneOf: <const Name extends string>(fallback: Name, ...others: Name[]): z.ZodType<Name> =>
    oneOf(fallback, ...others).default(() => fallback as never),
};

export interface FamilyDefinition<Own> {
  /** Its `model.type`. */
  name: string;
  /** Recipe fields under `model`, besides the decoder's. */
  fields?: { [Name in keyof Own]: z.ZodType<Own[Name]> };
  /** Each stage declares its weights at once, and gives the function that uses them. */
  layer(scope: Scope, config: Config<Own>, index: number): Layer<TokenBatch>;
  input?(scope: Scope, config: Config<Own>): (batch: TokenBatch) => Activations;
  output?(scope: Scope, config: Config<Own>): OutputStage<TokenBatch>;
  /** What to add to the table for the decoder's attention and vocabulary. Other weights are replicated. */
  sharding?(config: Config<Own>): Partial<Pick<ShardingTable, "splits" | "equalUnderTp" | "refusesCp">>;
}

/** Only a family with an `output` of its own has a stage. */
type FamilyHead = LanguageHead & { stage?: OutputStage<TokenBatch> };

type Config<Own> = DecoderConfig & NoInfer<Own>;

export const FIELDS: Rule = [
  "an object of fields, such as { gain: field.positive(1) }",
  (value) => value instanceof Object && Object.values(value).every((kind) => kind instanceof z.ZodType),
];

/** A plugin may have had one of these names before Shardlab did, so its family takes the place of ours. */
const REPLACEABLE_FAMILIES = ["qwen3", "qwen3-moe", "gemma3", "gpt2", "deepseek-v3"];

/** The names that a new family may not take. */
export function familyNames(): string[] {
  return [...FAMILIES]
    .filter(([type, { ownFields }]) => ownFields !== undefined || !REPLACEABLE_FAMILIES.includes(type))
    .flatMap(([type, { architecture }]) => [type, ...(architecture.huggingFace.modelTypes ?? [])]);
}

/** Adds a `model.type`. */
export function defineFamily<Own = unknown>(definition: FamilyDefinition<Own>): void {
  checkDefinition("family", definition, familyNames(), {
    fields: optional(FIELDS),
    layer: A_FUNCTION,
    input: optional(A_FUNCTION),
    output: optional(A_FUNCTION),
    sharding: optional(A_FUNCTION),
  });
  const { name, fields: ownFields = {}, layer, input = decoderInput, output, sharding } = definition;
  const shared = decoderFields.extend({ type: oneOf(name) });
  const isTaken = (key: string): boolean =>
    (key in shared.shape && !REPLACEABLE_FIELDS.includes(key)) || key === "from";
  const clash = Object.keys(ownFields).find(isTaken);
  if (clash)
    throw new InputError(`The family "${name}" has model.${clash} already. Choose another name for its field.`);
  const fields = shared.extend(ownFields);
  const architecture: Architecture<Config<Own>, TokenBatch, FamilyHead> = {
    fields,
    complete(given, seqLength) {
      const parsed: Record<string, unknown> = fields.parse(given);
      const own = Object.fromEntries(Object.entries(parsed).filter(([key]) => key in ownFields));
      const common = Object.fromEntries(Object.entries(parsed).filter(([key]) => !(key in ownFields)));
      return { ...completeDecoder(shared.parse(common), seqLength), ...own } as Config<Own>;
    },
    input: withUserLine(input),
    layer: withUserLine(layer),
    layerKind: (_, index) => index,
    head(scope, config) {
      if (!output) return decoderHead(scope, withoutOwnFields(config));
      const stage = withUserLine(output)(scope, config);
      const crossEntropy = (): never => {
        throw new InputError(`The family "${name}" has an output of its own, so it gives logits but no logProbs.`);
      };
      return { scope, stage, vocab: config.vocab, crossEntropy, predict: withUserLine((x) => stage.predict(x)) };
    },
    sharding(config) {
      const { splits = {}, equalUnderTp, refusesCp } = sharding?.(config) ?? {};
      checkSplits(name, splits);
      const table = decoderSharding(withoutOwnFields(config), {});
      return {
        ...table,
        splits: { ...table.splits, ...splits },
        equalUnderTp: { ...table.equalUnderTp, ...equalUnderTp },
        refusesCp: refusesCp ?? table.refusesCp,
      };
    },
    huggingFace: OWN_FORMAT,
  };
  const loss = withUserLine((head: FamilyHead, activations: Activations, batch: TokenBatch) =>
    head.stage ? head.stage.loss(activations, batch) : causalLm.loss(head, activations, batch),
  );
  addFamily(name, architecture, { ...causalLm, loss }, Object.keys(ownFields));
}

export function checkSplits(family: string, splits: ShardingTable["splits"]): void {
  for (const [module, split] of Object.entries(splits)) {
    if (split === undefined || SPLITS.includes(split)) continue;
    throw new InputError(
      `The family "${family}" splits ${module} by ${JSON.stringify(split)}. ` +
        'Use "output" for the first projection of a block, and "input" for its last.',
    );
  }
}

const OWN_FORMAT: HuggingFaceFormat<DecoderConfig> = {
  peftTask: "CAUSAL_LM",
  ties: DECODER_TIES,
  writeConfig: (config, tokenizer) => ({ ...writeOwnConfig(config), ...tokenizerKey(tokenizer) }),
  readConfig(json) {
    const { [TOKENIZER_KEY]: _, ...model } = readOwnConfig(json);
    return { model, data: readData(new Settings(json), model.context) };
  },
};
