/** The script that a worker runs. It loads any plugins, and hands the cluster a remote `RankOpener`. */
import { expose, type ProxyMarked, proxy } from "comlink";
import { InputError } from "../../errors.ts";
import { FAMILIES } from "../../families.ts";
import { listenForEnd } from "../../gpu/shutdown.ts";
import { loadPlugin } from "./plugins.ts";
import { RankOpener } from "./rank-opener.ts";

const worker = {
  async prepare(plugins: readonly string[], modelType: string): Promise<RankOpener & ProxyMarked> {
    for (const url of plugins) await loadPlugin(url);
    if (FAMILIES.has(modelType)) return proxy(new RankOpener());
    throw new InputError(
      `The workers have been given plugins, but none that defines the model "${modelType}". Define it in one of ` +
        "them. Or give the workers no plugin, and the ranks will run in this thread.",
    );
  },
};

export type RankWorker = typeof worker;

listenForEnd();
expose(worker);
