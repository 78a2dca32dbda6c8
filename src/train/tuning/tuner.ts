/**
 * The tuner has a worker and a device of its own, so that it blocks no page, can be cut off, and leaves no memory held.
 * It times stand-ins for a model's operations, so it needs their shapes and none of the model's code.
 */
import { messageOf } from "../../errors.ts";
import { Gpu } from "../../gpu/gpu.ts";
import { Search, type SearchEvent, type SearchRequest } from "./search.ts";
import { Track } from "./track.ts";

export interface TunerOrder extends SearchRequest {
  /** On the clock of `Date.now`. */
  deadline: number;
}

export type TunerMessage = SearchEvent | "done";

/** Runs in the worker. It reports on `port` as it goes, and last of all sends "done". */
export async function runTuner(order: TunerOrder, port: MessagePort): Promise<void> {
  const send = (message: TunerMessage): void => port.postMessage(message);
  await search(order, send).catch((error: unknown) => send(stoppedEarly(error)));
  send("done");
}

export function stoppedEarly(error: unknown): SearchEvent {
  return { warning: `Tuning stopped early. ${messageOf(error)}` };
}

async function search({ deadline, ...request }: TunerOrder, send: (event: SearchEvent) => void): Promise<void> {
  const gpu = await Gpu.open("largest");
  try {
    const track = await Track.on(gpu, deadline, send);
    await new Search(track, request, send).run();
  } finally {
    await gpu.close();
  }
}
