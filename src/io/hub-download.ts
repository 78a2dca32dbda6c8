import type { FileOptions } from "./host.ts";
import { startHash } from "./hub-hash.ts";
import { type HubClient, Unavailable } from "./hub-http.ts";
import { checksumOf, type HubFile } from "./hub-snapshot.ts";

const REPORT_EVERY_MS = 100;

export interface Download {
  url: string;
  /** What the user calls it. */
  name: string;
  file: HubFile;
}

/** The file's bytes. It throws before it ends if they are wrong, so a store that is writing them keeps none. */
export async function* download(
  client: HubClient,
  wanted: Download,
  onProgress: FileOptions["onProgress"],
): AsyncGenerator<Uint8Array> {
  const { file, name } = wanted;
  const report = (done: number) => onProgress?.({ task: `Downloading ${file.path}`, done, total: file.size });
  const damaged = (how: string) =>
    new Error(`${name} arrived damaged from ${client.endpoint} (${how}), so it was not kept. Try again.`);
  const checksum = checksumOf(file);
  const hash = checksum && startHash(checksum.algorithm, file.size);
  hash?.update(new TextEncoder().encode(checksum?.preamble));

  let done = 0;
  let reportedAt = performance.now();
  if (file.size > 0) report(0);
  for await (const chunk of resuming(client, wanted)) {
    done += chunk.length;
    if (done > file.size) throw damaged(`longer than the ${file.size} bytes listed`);
    hash?.update(chunk);
    yield chunk;
    if (done < file.size && performance.now() - reportedAt >= REPORT_EVERY_MS) {
      reportedAt = performance.now();
      report(done);
    }
  }
  if (hash && (await hash.hex()) !== checksum?.hex) throw damaged("its hash is not the one listed");
  report(done);
}

/** At least `file.size` bytes, over as many connections as it takes. */
async function* resuming(client: HubClient, { url, name, file }: Download): AsyncGenerator<Uint8Array> {
  let done = 0;
  let failures = 0;
  while (done < file.size) {
    try {
      const { status, body } = await client.get(url, name, { start: done });
      // A server that ignores Range starts again from the beginning.
      let position = status === 206 ? done : 0;
      for await (const chunk of body) {
        const fresh = chunk.subarray(done - position);
        position += chunk.length;
        if (fresh.length === 0) continue;
        done += fresh.length;
        failures = 0;
        yield fresh;
      }
      if (done < file.size) throw new Unavailable(`it ended after ${done} of ${file.size} bytes`);
    } catch (error) {
      await client.pauseAfter(error, ++failures, name);
    }
  }
}
