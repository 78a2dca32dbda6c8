/**
 * The library writes its messages for someone at a terminal, who has recipe fields, folders and environment variables.
 * A user has only the page, so here they are put in terms of its controls.
 */
import type { Control } from "../experiment/control.ts";
import { CONTROLS, VIEWS, type View } from "../experiment/experiments.ts";

/** Advice that only a terminal can follow, and what a user can do instead. */
const ADVICE: [RegExp, string][] = [
  [/ \((HF_\w+|or run `hf auth login`)\)/g, ""],
  [/HF_TOKEN/g, "the token under Hub access"],
  [/HF_ENDPOINT/g, "the endpoint under Hub access"],
  [/ If the card has memory to spare, .*SHARDLAB_WEBGPU=dawn\./g, ""],
  [/try the other WebGPU: see SHARDLAB_WEBGPU in the docs/g, "try another browser"],
  [/, train again into the same folder/g, ", press Resume"],
  [/, or see the ids with --list/g, ""],
  [/train for less long or set trainer\.keepBy=best/g, "lower trainer.steps"],
  [/Put the base back, or resume the run once with model\.from[^.]*/g, "Load that model again under Base model"],
  [/ To use the weights, if they are intact, .* or model\.from\./g, ""],
  [/start a new run from these weights with model\.from/g, "press Reset to start a new run"],
  [/If so, finish the run with that version, .*model\.from=\S+/g, "If so, press Reset to start a new run."],
  [/Set data\.tokenizer, or give rows/g, "Load a model that has one, or give rows"],
  [/Use generate to continue a text/g, "Use Ask to continue a text"],
  [/Export it in the format hf/g, "Use the other download"],
  [/[Tt]he format gguf/g, "GGUF"],
  [/has model\.type=([\w-]+), whose/g, "is a $1, whose"],
  [/Train it with data\.tokenizer set/g, "Load a model that has one"],
  [/ data\.packing=true would use it\./g, ""],
  [/is in the train share of data\.split="[^"]*"\. Raise it/g, "is left to train on. Give more rows"],
  [/(?<=nearest layouts that work: .*)parallel\.virtualStages=/g, "virtual stages "],
  [/(?<=nearest layouts that work: .*)parallel\.(\w+)=/g, "$1 "],
  [/(?<=nearest layouts that work: .*\d) /g, ", "],
  [/^This layout is impossible: (?=\w+\.)/g, ""],
  [/data\.microBatch does not fit: (.*) Change it, or leave it out to have one chosen\./g, "$1 Change one of them."],
  [/, as in data\.columns=.*?\.(?= [A-Z]|$)/g, ", under Columns."],
  [/add "(\w+)=" to data\.columns/g, 'add "$1=" to the list under Columns'],
  [/Correct the name, or give data\.columns= with nothing after it/g, "Choose another under Columns"],
];

/** Where the lab keeps things. A user knows a file or a model by its own name. */
const PLACES: [RegExp, string][] = [
  [/\bmodels\/\d+-\w*\//g, ""],
  [/\b(?:train|finetune|diffuse)\/\d+-\w*\/data\//g, ""],
  [/\b(?:train|finetune|diffuse)\/\d+-\w*\/run\/checkpoints(?:\/[\w.-]*\w)*/g, "the run's checkpoint"],
  [/\b(?:train|finetune|diffuse)\/\d+-\w*(?:\/[\w.-]*\w)*/g, "the run"],
];

/** For the recipe fields that a view has no control for. */
const GLOSSARY: Record<string, string | undefined> = {
  "model.from": "the base model",
  "model.layers": "the model's layers",
  "model.decoderLayers": "the decoder's layers",
  "model.heads": "the model's heads",
  "model.kvHeads": "the model's key-value heads",
  "model.experts": "the model's experts",
  "model.hidden": "the model's width",
  "model.ffn": "the width of the model's MLP",
  "model.vocab": "the model's vocabulary",
  "model.imageId": "the model's image token",
  "model.tokenTypes": "the model's number of token types",
  "data.path": "the chosen data",
  "data.columns": "Columns",
  "data.split": "the lab's split",
  "data.tokenizer": "the tokenizer",
  "data.seqLength": "the sequence length",
  "data.targetLength": "the target's length",
  "data.globalBatch": "the batch",
  "data.microBatch": "the size of a micro-batch",
  "optim.lr": "the learning rate",
  "optim.minLr": "the final learning rate",
};

/** A field, perhaps with its value. It is no part of a path, of a tensor's longer name, or of a quotation. */
const FIELD =
  /(?<![\w./"-])((?:model|data|parallel|trainer|optim|lora)\.[a-zA-Z]+)(?![\w/]|\.\w)(?:=("[^"]*"|[\w.-]*\w)| \((\d+)\))?/g;

/** Without a view, the first label that any view has. */
function controlOf(key: string, view?: View): Control | undefined {
  return (view ? [view] : VIEWS)
    .flatMap((name) => CONTROLS[name])
    .find((control) => control.key === key && key !== "model.from"); // "Base" alone is on no field.
}

/** Advice to change a length is left out where the view has no control for it. */
function withLabAdvice(message: string, view?: View): string {
  const advised = ADVICE.reduce((text, [pattern, words]) => text.replace(pattern, words), message);
  return controlOf("data.seqLength", view) ? advised : advised.replace(/ Raise data\.\w+Length to keep more\./g, "");
}

/** With a capital letter, if `words` are to stand at the start of a sentence of `text`. */
function fitted(words: string, at: number, text: string): string {
  return /(^|\. )$/.test(text.slice(0, at)) ? words.replace(/^./, (first) => first.toUpperCase()) : words;
}

export function inLabWords(message: string, view?: View): string {
  const placed = PLACES.reduce(
    (text, [pattern, words]) => text.replace(pattern, (_, at) => fitted(words, at, text)),
    withLabAdvice(message, view),
  );
  return placed.replace(FIELD, (whole, key: string, setTo: string | undefined, size: string | undefined, at, text) => {
    const [control, gloss, value] = [controlOf(key, view), GLOSSARY[key], setTo ?? size];
    if (control) return value ? `${control.label} = ${control.shown?.(value) ?? value}` : control.label;
    return gloss ? fitted(value ? `${gloss} (${value})` : gloss, at, text) : whole;
  });
}

/** The key of the first control that a message names. */
export function controlNamedIn(message: string, view?: View): string | undefined {
  return [...withLabAdvice(message, view).matchAll(FIELD)].map(([, key]) => key).find((key) => controlOf(key, view));
}
