/**
 * Runs the course's experiments in the lab's production build, on SwiftShader, and prints each one's time and figures.
 *
 *   deno run -A bench/lab/course.ts [--screenshots FOLDER] [CHAPTER ...]
 *
 * The screenshots are of each whole chapter after its run: wide and on a phone, in the light and the dark theme.
 */
import { parseArgs } from "node:util";
import { EXPERIMENTS } from "../../demo/course/experiments/by-chapter.ts";
import { launchBrowser, servePage } from "../../test/support/browser.ts";

const { values, positionals } = parseArgs({ options: { screenshots: { type: "string" } }, allowPositionals: true });
const site = await servePage("demo/index.html");
const browser = await launchBrowser();
try {
  const page = await browser.newPage();
  for (const chapter of positionals.length > 0 ? positionals : Object.keys(EXPERIMENTS)) {
    await page.goto("about:blank");
    await page.goto(`${site.url}#/course?page=${chapter}`);
    await page.locator(".experiment .primary").click();
    const start = performance.now();
    await page.waitForSelector("[role=status]::-p-text(Finished), [role=status]::-p-text(Failed)", {
      timeout: 300_000,
    });
    console.log(`${chapter}: ${((performance.now() - start) / 1000).toFixed(0)} s`);
    const rows = await page.$$eval(".experiment :is(tbody tr, .notice)", (all) =>
      all.map((row) => Array.from(row.children, (cell) => cell.firstChild?.textContent).join(" | ")),
    );
    for (const row of rows) console.log(`  ${row}`);

    if (!values.screenshots) continue;
    await page.click(".prose summary");
    for (const width of [390, 1280]) {
      for (const theme of ["dark", "light"]) {
        await page.setViewport({ width, height: 900 });
        await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: theme }]);
        await page.screenshot({ path: `${values.screenshots}/${chapter}-${width}-${theme}.png`, fullPage: true });
      }
    }
  }
} finally {
  await browser.close();
  await site.close();
}
