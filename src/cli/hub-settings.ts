/** Hugging Face's environment variables and saved token, read as huggingface_hub reads them. Empty means unset. */
import { homedir } from "node:os";
import { resolve } from "node:path";
import { messageOf } from "../errors.ts";
import type { FileOptions } from "../io/host.ts";

type Environment = Record<string, string | undefined>;

export interface CacheFolders {
  /** Tuned kernels and tokenized corpora, and downloads unless they have a folder of their own. */
  main: string;
  /** People set HF_HOME to keep large downloads off their home disk. */
  downloads?: string;
}

export function cacheFolders(env: Environment, userFolder: string): CacheFolders {
  const main = resolve(caches(env), "shardlab");
  const downloads = env.HF_HOME ? resolve(userFolder, expand(env.HF_HOME, env), "shardlab") : main;
  return downloads === main ? { main } : { main, downloads };
}

export function hubSettings(env: Environment, userFolder: string, tell: (text: string) => void): FileOptions["hub"] {
  const token = env.HF_TOKEN?.trim() || env.HUGGING_FACE_HUB_TOKEN?.trim() || undefined;
  const sendsToken = !isOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN);
  // These are getters so that only a command that uses the hub opens the token's file, or speaks of it.
  return {
    endpoint: env.HF_ENDPOINT || undefined,
    offline: isOn(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE),
    get token(): string | undefined {
      if (token && !sendsToken) tell("The hub token is not sent, because HF_HUB_DISABLE_IMPLICIT_TOKEN is set.");
      return sendsToken ? token : undefined;
    },
    get savedToken(): string | undefined {
      return sendsToken ? readToken(tokenPath(env, userFolder), tell) : undefined;
    },
  };
}

/** Where `hf auth login` saves the token. */
function tokenPath(env: Environment, userFolder: string): string {
  const home = env.HF_HOME || `${caches(env)}/huggingface`;
  return resolve(userFolder, expand(env.HF_TOKEN_PATH || `${home}/token`, env));
}

function readToken(path: string, tell: (text: string) => void): string | undefined {
  try {
    return Deno.readTextFileSync(path).trim() || undefined;
  } catch (error) {
    // In a shared HF_HOME the file may be another user's, and public models need no token.
    if (!(error instanceof Deno.errors.NotFound))
      tell(`warning: The token in ${path} is not used. ${messageOf(error)}`);
    return undefined;
  }
}

function caches(env: Environment): string {
  return env.XDG_CACHE_HOME || resolve(homedir(), ".cache");
}

/** A Dockerfile or a .env file leaves ~ and $NAME in a value, and huggingface_hub expands them. */
function expand(path: string, env: Environment): string {
  return path
    .replace(/^~(?=$|[\\/])/, homedir)
    .replace(/\$(?:(\w+)|\{(\w+)\})/g, (written, bare, braced) => env[bare ?? braced] ?? written);
}

function isOn(value: string | undefined): boolean {
  return /^(1|on|yes|true)$/i.test(value?.trim() ?? "");
}
