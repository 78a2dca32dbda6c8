import { fileURLToPath } from "node:url";
import { Command, CommanderError } from "commander";
import { InputError, messageOf, withCauses } from "../errors.ts";
import { requestedClass } from "../kernels/tuning.ts";
import { placeInPlugin } from "../train/cluster/plugins.ts";
import { addAutoconfigCommand } from "./commands/autoconfig.ts";
import { addBenchCommand } from "./commands/bench.ts";
import { addCacheCommand } from "./commands/cache.ts";
import { addChatCommand } from "./commands/chat.ts";
import { addCompareCommand } from "./commands/compare.ts";
import { addDemoCommand } from "./commands/demo.ts";
import { addDoctorCommand } from "./commands/doctor.ts";
import { addKernelsCommand } from "./commands/kernels.ts";
import { addModelCommands } from "./commands/model-commands.ts";
import { addPlanCommand } from "./commands/plan.ts";
import { addSampleCommand } from "./commands/sample.ts";
import { addTokenizeCommand } from "./commands/tokenize.ts";
import { addTrainCommand } from "./commands/train.ts";
import { displayPath, exit } from "./host.ts";
import { withLastWords } from "./last-words.ts";
import { note } from "./output.ts";
import { addPluginOption } from "./plugins.ts";
import { addRecipesCommand } from "./recipes.ts";

const EXIT = { done: 0, failed: 1, badInput: 2 };

async function main(args: string[]): Promise<number> {
  const program = new Command("shardlab")
    .description("Train small Llama, Mixtral, DiT, Qwen2.5-VL, BERT and T5 models on WebGPU.")
    .option("--json", "print one JSON value, and nothing else, on standard output")
    .configureHelp({ showGlobalOptions: true })
    .exitOverride();
  addPluginOption(program);
  addTrainCommand(program);
  addCompareCommand(program);
  addModelCommands(program);
  addChatCommand(program);
  addSampleCommand(program);
  addTokenizeCommand(program);
  addBenchCommand(program);
  addKernelsCommand(program);
  addPlanCommand(program);
  addAutoconfigCommand(program);
  addDemoCommand(program);
  addRecipesCommand(program);
  addCacheCommand(program);
  addDoctorCommand(program);
  try {
    requestedClass(); // A misspelt class is refused before any work is done.
    await program.parseAsync(args, { from: "user" });
    return EXIT.done;
  } catch (error) {
    if (error instanceof Deno.errors.BrokenPipe) return EXIT.done; // The reader, such as head, has had enough.
    // Commander has printed its own message, or the help that was asked for.
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.badInput;
    note(`error: ${describe(error)}`);
    return error instanceof InputError ? EXIT.badInput : EXIT.failed;
  }
}

function describe(error: unknown): string {
  const stacks = withCauses(error).map(({ stack }) => stack);
  if (Deno.env.get("SHARDLAB_DEBUG") && stacks.length > 0) return stacks.join("\nCaused by ");
  const place = placeInPlugin(error);
  if (!place) return messageOf(error);
  // The library may have told the same line already, with its whole path.
  const message = messageOf(error).replace(/\n {2}at .+, line \d+$/, "");
  return `${message}\n  at ${displayPath(fileURLToPath(place.url))}, line ${place.line}`;
}

await exit(await withLastWords(() => main(Deno.args)));
