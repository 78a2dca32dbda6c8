import { expose, proxy } from "comlink";
import { Rank, type RankLines, type RankSetup } from "./rank.ts";

const opener = { open: async (setup: RankSetup, lines: RankLines) => proxy(await Rank.open(setup, lines)) };

export type RankOpener = typeof opener;

expose(opener);
