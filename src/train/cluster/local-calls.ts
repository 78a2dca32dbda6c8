/**
 * Gives an object in this thread the asynchronous interface that Comlink gives one in a worker, so that the cluster has
 * one way to talk to ranks wherever they run. Nothing is copied, and an error arrives with its class and its stack.
 */
import { proxyMarker, type Remote } from "comlink";

export function wrapLocally<T extends object>(target: T): Remote<T> {
  return memberAt(target, []) as Remote<T>;
}

/** Stands for `root.a.b`, where `path` is ["a", "b"]. Awaiting it reads that member, and calling it calls the member. */
function memberAt(root: object, path: readonly PropertyKey[]): unknown {
  const read = (keys: readonly PropertyKey[]): object => keys.reduce((owner, key) => Reflect.get(owner, key), root);
  return new Proxy(() => {}, {
    get(_, key) {
      if (key !== "then") return memberAt(root, [...path, key]);
      // The object itself must not look like a promise, or an async function could not return it.
      if (path.length === 0) return undefined;
      const value = Promise.resolve(asResult(read(path)));
      return value.then.bind(value);
    },
    async apply(_, __, args: unknown[]) {
      return asResult(await Reflect.apply(read(path) as () => unknown, read(path.slice(0, -1)), args));
    },
  });
}

/** As in Comlink, a result that `proxy` has marked is wrapped in its turn. */
function asResult(value: unknown): unknown {
  return value instanceof Object && proxyMarker in value ? wrapLocally(value) : value;
}
