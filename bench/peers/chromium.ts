import { launchBrowser, servePage } from "../../test/support/browser.ts";
import type { Comparison, Host, Options } from "./compare.ts";
import type { Bridge } from "./page.ts";

/** The page's build bundles every library's assets from node_modules. */
export async function compareInChromium(options: Options, host: Host): Promise<[runtime: string, Comparison]> {
  const served = await servePage("bench/peers/index.html");
  try {
    const browser = await launchBrowser();
    try {
      // The page calls back when it is done, since Puppeteer would give up on so long a call.
      const { promise, resolve, reject } = Promise.withResolvers<Comparison>();
      const bridge: Bridge = {
        ...host,
        getOptions: async () => options,
        succeed: resolve,
        fail: (message) => reject(new Error(message)),
      };
      const page = await browser.newPage();
      page.on("error", reject);
      for (const [name, callback] of Object.entries(bridge)) await page.exposeFunction(name, callback);
      const [comparison] = await Promise.all([promise, page.goto(served.url)]);
      return [await browser.version(), comparison];
    } finally {
      await browser.close();
    }
  } finally {
    await served.close();
  }
}
