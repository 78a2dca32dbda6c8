/**
 * How an architecture is stored in a Hugging Face model folder, which holds a config.json and safetensors files. Our
 * weights already have transformers' names, so most of the work is to translate the config.
 */
import type { Tokenizer } from "../../data/tokenizer.ts";
import type { TensorSource } from "../../io/tensors/safetensors.ts";
import type { Json } from "./config-json.ts";

/** The recipe fields that a config.json stands for. */
export interface ReadConfig {
  model?: Json;
  data?: Json;
  /** These name the keys that we do not know. */
  warnings?: string[];
}

/**
 * Weight tying: one tensor that transformers knows by several names. An alias counts only if the model has no tensor of
 * that name.
 */
export interface Tie {
  /** Our name for the tensor, which has a row for each token. */
  name: string;
  aliases: readonly string[];
  /** Whether `model.tieEmbeddings=false` gives the aliases tensors of their own, and changes nothing else. */
  canUntie?: boolean;
}

export interface HuggingFaceFormat<Config> {
  /** The values of "model_type" that this format reads. The default is the family's own `model.type`. */
  modelTypes?: readonly string[];
  /** The "task_type" of a LoRA adapter in the PEFT library, if PEFT has one for this model. */
  peftTask?: string;
  /** Transformers renames some modules as it loads them. This maps a prefix of our names to the one that PEFT sees. */
  peftNames?: Record<string, string>;
  /** If the files order a layer's outputs otherwise than we do, so does an adapter. `keys` go in its config. */
  peftLayout?: {
    read(source: TensorSource, config: Config): TensorSource;
    write(source: TensorSource, config: Config): TensorSource;
    keys: Json;
  };
  /** These matter to adapters, which may change a tied tensor under any of its names. */
  ties?: readonly Tie[];
  /** Throws for a setting that we do not implement, since ignoring it would silently compute another model. */
  readConfig(json: Json): ReadConfig;
  writeConfig(config: Config, tokenizer?: Tokenizer): Json;
  /** The files beside config.json that hold more of the model's fields, by name. A folder may lack them. */
  otherFiles?: Record<string, { read(json: Json): Json; write(config: Config): Json }>;
  /** Presents the stored weights under our names and shapes, if a folder may have others. */
  readWeights?(source: TensorSource, config: Config): TensorSource;
  /** Presents our weights as the files are to hold them, if that differs. */
  writeWeights?(source: TensorSource, config: Config): TensorSource;
}
