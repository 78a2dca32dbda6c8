import { expose, proxy } from "comlink";
import { Gpu } from "../../gpu/gpu.ts";
import { listenForEnd } from "../../gpu/shutdown.ts";
import { endOnlyAfterDawn, parentOfThisThread } from "../../gpu/threads.ts";
import { CollectiveRank } from "./collective-rank.ts";

const opener = {
  open: async (index: number, peers: Map<number, MessagePort>) =>
    proxy(new CollectiveRank(await Gpu.open(), index, peers)),
};

export type CollectiveOpener = typeof opener;

listenForEnd();
endOnlyAfterDawn();
expose(opener, parentOfThisThread());
