// Requests to the hub: who gets the token, which faults are worth another try, and what the others mean.
import { InputError, messageOf } from "../errors.ts";
import type { FileOptions } from "./host.ts";
import { itemsOf } from "./streams.ts";

const DEFAULT_ENDPOINT = "https://huggingface.co";
const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

export interface Patience {
  /** In a row, with no progress between them. */
  tries: number;
  /** Each later pause is twice as long. */
  firstPauseMs: number;
  /** If Retry-After asks for more, we stop and say so. */
  longestPauseMs: number;
  /** How long a connection may send nothing. A mirror may fetch a file before it answers. */
  silenceMs: number;
}

export const PATIENCE: Patience = { tries: 5, firstPauseMs: 500, longestPauseMs: 300_000, silenceMs: 120_000 };

/** A fault that may pass: no network, a cut connection, a busy server. */
export class Unavailable extends Error {
  constructor(
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

export interface Answer {
  status: number;
  headers: Headers;
  /** Read it to the end, or leave the loop: either frees the connection. */
  body: AsyncIterable<Uint8Array>;
}

export class HubClient {
  /** With no slash at the end. */
  readonly endpoint: string;
  readonly #origin: string;
  readonly #token: string | undefined;

  constructor(
    hub: FileOptions["hub"],
    readonly patience: Patience,
  ) {
    const endpoint = hub?.endpoint?.trim() || DEFAULT_ENDPOINT;
    const url = URL.canParse(endpoint) ? new URL(endpoint) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password) {
      throw new InputError(
        `The hub's address (HF_ENDPOINT) must be a URL with no user name or password, such as ${DEFAULT_ENDPOINT}.`,
      );
    }
    this.#origin = url.origin;
    this.endpoint = url.origin + url.pathname.replace(/\/+$/, "");
    this.#token = hub?.token?.trim() || undefined;
    // fetch would refuse it too, but with the token in its message.
    if (/[^!-~]/.test(this.#token ?? "")) {
      throw new InputError("The hub token (HF_TOKEN) has a space or an unusual character in it. Copy it again.");
    }
  }

  /** One try at `url`, from byte `start` on. `name` is what the user calls it. */
  async get(url: string, name: string, { start = 0, silenceMs = this.patience.silenceMs } = {}): Promise<Answer> {
    const connection = new AbortController();
    async function inTime<Result>(work: Promise<Result>): Promise<Result> {
      const timer = setTimeout(() => connection.abort(new Error(`no answer for ${silenceMs / 1000} s`)), silenceMs);
      try {
        return await work;
      } catch (error) {
        const cause = error instanceof Error && error.cause ? `: ${messageOf(error.cause)}` : "";
        throw new Unavailable(messageOf(error) + cause);
      } finally {
        clearTimeout(timer);
      }
    }
    async function* bodyOf({ body }: Response): AsyncGenerator<Uint8Array> {
      if (!body) return;
      const chunks = itemsOf(body);
      try {
        for (let next = await inTime(chunks.next()); !next.done; next = await inTime(chunks.next())) yield next.value;
      } finally {
        await chunks.return(undefined);
      }
    }

    const response = await inTime(this.#follow(new URL(url), start, connection.signal));
    if (response.ok) return { status: response.status, headers: response.headers, body: bodyOf(response) };
    await discard(response);
    throw this.#explain(response, name);
  }

  /** Waits before the next try, or throws if `error` is final or was the last of the `failures` allowed. */
  async pauseAfter(error: unknown, failures: number, name: string): Promise<void> {
    if (!(error instanceof Unavailable)) throw error;
    const { tries, firstPauseMs, longestPauseMs } = this.patience;
    const failure = `Cannot download ${name} from ${this.endpoint}: ${error.message}.`;
    if (error.retryAfterMs > longestPauseMs) {
      throw new Error(`${failure} Try again in ${Math.ceil(error.retryAfterMs / 60_000)} minutes.`);
    }
    if (failures >= tries) {
      const advice = /certificate/i.test(error.message)
        ? "To trust the system's certificates, set DENO_TLS_CA_STORE=system"
        : "Check the connection and try again";
      throw new Error(`${failure} It is not in the cache, and ${tries} tries failed. ${advice}, or use a local copy.`);
    }
    const pauseMs = Math.max(error.retryAfterMs, firstPauseMs * 2 ** (failures - 1));
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }

  async retrying<Result>(name: string, work: () => Promise<Result>): Promise<Result> {
    for (let failures = 1; ; failures++) {
      try {
        return await work();
      } catch (error) {
        await this.pauseAfter(error, failures, name);
      }
    }
  }

  /** Follows redirects itself while it carries the token, since runtimes differ on where they let it go. */
  async #follow(first: URL, start: number, signal: AbortSignal): Promise<Response> {
    let url = first;
    for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
      const headers = new Headers(start > 0 ? { Range: `bytes=${start}-` } : {});
      const request: RequestInit = { headers, signal, cache: "no-store", credentials: "omit" };
      if (!this.#token || url.origin !== this.#origin) return fetch(url, request);

      headers.set("Authorization", `Bearer ${this.#token}`);
      const response = await fetch(url, { ...request, redirect: "manual" });
      // A browser hides where a redirect leads. The Fetch standard has it drop the token when the origin changes.
      if (response.type === "opaqueredirect") return fetch(url, request);
      const location = response.headers.get("Location");
      if (!REDIRECTS.includes(response.status) || location === null) return response;
      await discard(response);
      url = new URL(location, url);
      if (!["http:", "https:"].includes(url.protocol)) throw new Error("a redirect leads away from the web");
    }
    throw new Error("too many redirects");
  }

  #explain({ status, headers }: Response, name: string): Error {
    if (status === 429) return new Unavailable("too many requests (HTTP 429)", retryAfterMs(headers));
    if (status === 408 || status >= 500) return new Unavailable(`HTTP ${status}`, retryAfterMs(headers));
    const answer = `${this.endpoint} answered HTTP ${status}`;
    if (status === 401 && this.#token) {
      return new InputError(`The token was refused for ${name}: ${answer}. Check HF_TOKEN, and the name.`);
    }
    if (status === 401) {
      return new InputError(
        `${name} is private or gated, or does not exist: ${answer}. Check the name, or set HF_TOKEN to a token ` +
          "that may read it.",
      );
    }
    if (status === 403) {
      return new InputError(
        `Access to ${name} is denied: ${answer}. If it is gated, accept its terms on its page, and set HF_TOKEN to ` +
          "a token of that account that may read it.",
      );
    }
    if (status === 404) return new InputError(`${name} was not found: ${answer}. Check the name and the revision.`);
    return new Error(`Cannot download ${name}: ${answer}.`);
  }
}

async function discard(response: Response): Promise<void> {
  await response.body?.cancel().catch(() => undefined); // Only its status matters.
}

/** Retry-After is a number of seconds or a date. */
function retryAfterMs(headers: Headers): number {
  const value = headers.get("Retry-After") ?? "";
  return (/^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now()) || 0;
}
