/**
 * Transformers has four model classes for our Llama: Llama itself, Mistral, which adds a sliding window, Qwen2, which
 * adds biases to the query, key and value projections, and Qwen3, which adds QK-norm instead. Each spells its
 * config.json a little differently.
 */
import { InputError } from "../../errors.ts";
import type { Settings } from "../hugging-face/config-json.ts";
import type { DecoderConfig } from "./config.ts";
import type { Dialect } from "./hugging-face.ts";

const DEFAULTS = { normEps: 1e-6, ropeTheta: 10_000 };
const DEFAULT_WINDOW = 4096;
const [FULL, SLIDING] = ["full_attention", "sliding_attention"];

const llama: Dialect = {
  modelType: "llama",
  architecture: "LlamaForCausalLM",
  defaults: { ...DEFAULTS, context: 2048 },
  read: () => ({}),
  write({ hidden, heads }) {
    if (hidden % heads === 0) return {};
    throw new InputError(`Transformers needs a Llama's heads (${heads}) to divide its width (${hidden}).`);
  },
};

const mistral: Dialect = {
  modelType: "mistral",
  architecture: "MistralForCausalLM",
  defaults: { ...DEFAULTS, context: 131_072, kvHeads: 8 },
  read: (settings) => ({ slidingWindow: windowOfAllLayers(settings, windowOf(settings), 0) }),
  write: ({ slidingWindow }) => ({ sliding_window: slidingWindow }),
};

export const qwen2: Dialect = {
  modelType: "qwen2",
  architecture: "Qwen2ForCausalLM",
  defaults: { ...DEFAULTS, context: 32_768, kvHeads: 32 },
  hasQkvBias: true,
  read(settings) {
    settings.expect({ use_mrope: false });
    return { qkvBias: true, slidingWindow: qwenWindow(settings) };
  },
  write: ({ slidingWindow, layers }) => ({
    use_sliding_window: slidingWindow > 0,
    sliding_window: slidingWindow || null,
    max_window_layers: slidingWindow > 0 ? 0 : layers,
  }),
};

export const qwen3: Dialect = {
  modelType: "qwen3",
  architecture: "Qwen3ForCausalLM",
  defaults: { ...qwen2.defaults, headDim: 128 },
  hasQkNorm: true,
  read: (settings) => ({ slidingWindow: qwenWindow(settings) }),
  write: qwen2.write,
};

/** Qwen's classes give their window only to the layers from "max_window_layers" on. */
export function qwenWindow(
  settings: Settings,
  firstSliding = Number(settings.get("max_window_layers") ?? 28),
): unknown {
  const window = windowOf(settings);
  return windowOfAllLayers(settings, settings.get("use_sliding_window") ? window : 0, firstSliding);
}

/** The classes that are read as `model.type=llama`. */
export const DENSE_DIALECTS = [llama, mistral, qwen2];

export function denseDialectNamed(name: unknown): Dialect {
  return DENSE_DIALECTS.find(({ modelType }) => modelType === name) ?? llama;
}

/** The simplest class that can express the model, which is the one to export it as. */
export function denseDialectOf({ qkNorm, qkvBias, slidingWindow }: DecoderConfig): Dialect {
  if (qkNorm) return qwen3;
  if (qkvBias) return qwen2;
  return slidingWindow > 0 ? mistral : llama;
}

/** A null means no window, whereas a missing key means the default window. */
function windowOf(settings: Settings): unknown {
  const window = settings.get("sliding_window");
  return window === undefined ? DEFAULT_WINDOW : (window ?? 0);
}

/**
 * The one window that all layers must share here. Unless "layer_types" lists each layer's kind, transformers gives the
 * window to the layers from `firstSliding` on.
 */
function windowOfAllLayers(settings: Settings, window: unknown, firstSliding: number): unknown {
  const listed = settings.get("layer_types");
  const ends = [0, Number(settings.get("num_hidden_layers")) - 1];
  const types = listed ? [listed].flat() : ends.map((layer) => (window && layer >= firstSliding ? SLIDING : FULL));
  if (types.every((type) => type === FULL)) return 0;
  if (types.every((type) => type === SLIDING)) return window;
  throw new InputError(
    `"${listed ? "layer_types" : "max_window_layers"}" gives the layers different kinds of attention, ` +
      "but only one window for all of them is implemented.",
  );
}
