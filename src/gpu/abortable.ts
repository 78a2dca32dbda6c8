/**
 * Settles as `work` does, or rejects as soon as `signal` is aborted. `Promise.race` with a promise that lasts for a
 * whole run would do the same, but that promise would keep every race's result from being garbage-collected.
 */
export function abortable<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  const abort = (): void => reject(signal.reason);
  if (signal.aborted) abort();
  signal.addEventListener("abort", abort);
  work.then(resolve, reject);
  return promise.finally(() => signal.removeEventListener("abort", abort));
}
