import { messageOf } from "../../src/errors.ts";
import { type Comparison, compare, type Host, type Options } from "./compare.ts";

/** The functions that chromium.ts puts in the page's global scope. */
export interface Bridge extends Host {
  getOptions(): Promise<Options>;
  succeed(comparison: Comparison): void;
  fail(message: string): void;
}

const bridge = globalThis as unknown as Bridge;
bridge
  .getOptions()
  .then((options) => compare(options, bridge))
  .then(bridge.succeed, (error) => bridge.fail(messageOf(error)));
