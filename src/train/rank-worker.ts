import { expose, proxy } from "comlink";
import { Rank, type RankSetup } from "./rank.ts";

const opener = { open: async (setup: RankSetup) => proxy(await Rank.open(setup)) };

export type RankOpener = typeof opener;

expose(opener);
