// A small hub on 127.0.0.1, which answers as the real one does unless a test steps in.
import { createHash } from "node:crypto";

/** Undefined leaves the request to the next in line. */
export type Handler = (request: Request, url: URL) => Response | undefined | Promise<Response>;

export interface Server {
  url: string;
  requests: { path: string; token: string | null; range: string | null }[];
  /** Goes before the usual answers. */
  intercept: Handler;
  close(): Promise<void>;
}

export function serve(handler: Handler): Server {
  const http = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const url = new URL(request.url);
    const { headers } = request;
    server.requests.push({ path: url.pathname, token: headers.get("Authorization"), range: headers.get("Range") });
    return server.intercept(request, url) ?? handler(request, url) ?? new Response(null, { status: 404 });
  });
  const server: Server = {
    url: `http://127.0.0.1:${http.addr.port}`,
    requests: [],
    intercept: () => undefined,
    close: () => http.shutdown(),
  };
  return server;
}

const hash = (algorithm: string, text: string) => createHash(algorithm).update(text).digest("hex");

export type Files = Record<string, string>;

export function commitOf(files: Files): string {
  return hash("sha1", JSON.stringify(files));
}

/** The model and the data set org/name, which the old name "old" redirects to. A test may change `branches` as it goes. Listings come two to a page. */
export function hubAnswers(branches: Record<string, Files>): Handler {
  const commits = new Map<string, Files>();
  return (request, url) => {
    for (const files of Object.values(branches)) commits.set(commitOf(files), files);
    const moved = url.pathname.replace(/\/old\/(?=revision|tree|resolve)/, "/org/name/");
    if (moved !== url.pathname) return new Response(null, { status: 307, headers: { Location: moved + url.search } });
    const route = /^(?:\/api\/(?:models|datasets)|\/datasets|)\/org\/name\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/;
    const [, action, revision = "", path] = route.exec(url.pathname)?.map(decodeURIComponent) ?? [];
    const files = branches[revision] ?? commits.get(revision);
    if (!files) return undefined;
    if (action === "revision") return Response.json({ sha: commitOf(files) });
    if (action === "resolve") return path in files ? ranged(request, files[path]) : undefined;

    const entries = [{ type: "directory", path: "empty" }, ...Object.entries(files).map(entryFor)];
    const end = Number(url.searchParams.get("cursor")) + 2;
    const headers = new Headers(end < entries.length ? { Link: `<${url.pathname}?cursor=${end}>; rel="next"` } : {});
    return Response.json(entries.slice(end - 2, end), { headers });
  };
}

function entryFor([path, text]: [string, string]) {
  const size = new TextEncoder().encode(text).length;
  if (!path.endsWith(".safetensors")) return { type: "file", path, size, oid: hash("sha1", `blob ${size}\0${text}`) };
  return { type: "file", path, size, oid: hash("sha1", `pointer to ${text}`), lfs: { oid: hash("sha256", text) } };
}

export function ranged(request: Request, text: string): Response {
  const start = Number(/^bytes=(\d+)-$/.exec(request.headers.get("Range") ?? "")?.[1] ?? 0);
  return new Response(new TextEncoder().encode(text).slice(start), { status: start > 0 ? 206 : 200 });
}

/** Sends `start`, and then nothing for as long as the client stays. */
export function stallAfter(start: string): Response {
  const body = new ReadableStream({ start: (controller) => controller.enqueue(new TextEncoder().encode(start)) });
  return new Response(body);
}

/** Promises more than `start`, sends only that, and so drops the connection. */
export function cutAfter(start: string, status = 200): Response {
  const body = new ReadableStream({
    start(controller) {
      controller.enqueue(new TextEncoder().encode(start));
      setTimeout(() => controller.close(), 50);
    },
  });
  return new Response(body, { status, headers: { "Content-Length": "1000" } });
}
