/** scripts/course/plugin.ts makes this module from docs/course/, when the lab is built. */
declare module "virtual:course" {
  export const chapters: { name: string; title: string }[];
  /** By a chapter's name or another file's path, with "" for the contents. A page is its HTML around its experiment. */
  export const pages: Map<string, () => Promise<{ default: string[] }>>;
}
