/** Small things that the page remembers. A browser may refuse the storage, and then they are just forgotten. */

export function recall(name: string): string | undefined {
  try {
    return localStorage.getItem(`shardlab-${name}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(name: string, value: string): void {
  try {
    store(name, value);
  } catch {}
}

/** Like `remember`, but it throws if the browser refuses. */
export function store(name: string, value: string): void {
  localStorage.setItem(`shardlab-${name}`, value);
}
