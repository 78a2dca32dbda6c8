import { Argument, Command, Option } from "commander";
import { type Comparison, compare, type Host, type Options } from "./compare.ts";
import { startPython } from "./python.ts";
import { markdown } from "./table.ts";
import { SUITES, type Suite } from "./tasks.ts";

const command = new Command("peers")
  .description("Times Shardlab against other WebGPU libraries.")
  .addArgument(new Argument("<runtime>").choices(["deno", "chromium"]))
  .addOption(new Option("--only <suite>", "run one suite").choices(SUITES))
  .option("--smoke", "use tiny sizes, to check that everything runs and agrees")
  .option("--json", "print every round of every form as JSON")
  .parse();
const { only, smoke = false, json } = command.opts<{ only?: Suite; smoke?: boolean; json?: boolean }>();

async function run(options: Options, host: Host): Promise<[runtime: string, Comparison]> {
  if (command.args[0] === "deno") return [`Deno ${Deno.version.deno}`, await compare(options, host)];
  return await (await import("./chromium.ts")).compareInChromium(options, host);
}

const python = startPython();
try {
  const host = { askPython: python.ask, announce: (title: string) => console.error(title) };
  const [runtime, comparison] = await run({ suites: only ? [only] : SUITES, smoke }, host);
  console.log(json ? JSON.stringify({ runtime, ...comparison }, null, 2) : markdown(runtime, comparison));
} finally {
  python.close();
}
