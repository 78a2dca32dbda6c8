/** The layout lives in the URL, as `?tp=2&pp=2`, so that a link carries it. */
const FIELDS = ["tp", "cp", "dp", "pp", "ep", "sp", "schedule", "virtualStages", "shard"];

/** Each label by its query. */
export const PRESETS: Record<string, string> = {
  "": "One worker",
  "tp=2": "Tensor parallel (2)",
  "pp=2": "Pipeline (2)",
  "dp=2": "Data parallel (2)",
  "cp=2": "Context parallel (2)",
  "dp=2&ep=2": "Expert parallel (2)",
  "tp=2&pp=2": "Tensor × pipeline (4)",
};

function layoutEntries(query: URLSearchParams): [string, string][] {
  return FIELDS.flatMap((field) => query.getAll(field).map((value): [string, string] => [field, value]));
}

export function layoutOverrides(query: URLSearchParams): Record<string, string> {
  return Object.fromEntries(layoutEntries(query).map(([field, value]) => [`parallel.${field}`, value]));
}

export function currentLayout(): string {
  return new URLSearchParams(layoutEntries(new URLSearchParams(location.search))).toString();
}

export function setLayout(layout: string): void {
  const url = new URL(location.href);
  for (const field of FIELDS) url.searchParams.delete(field);
  for (const [field, value] of new URLSearchParams(layout)) url.searchParams.set(field, value);
  history.replaceState(null, "", url);
}
