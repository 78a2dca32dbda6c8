/** A conversation in the terminal. The answers go to standard output, and the prompt and all notes to standard error. */

import type { Command } from "commander";
import { parseOptions } from "../../fields.ts";
import type { ChatOptions, Conversation, Reply, SayOptions } from "../../train/inference/conversation.ts";
import { SAMPLING } from "../../train/inference/generate.ts";
import { count, note, printPiece, printResult, wantsJson, warn } from "../output.ts";
import { readTurns } from "../read-turns.ts";
import { SOURCE, withModel } from "./model-commands.ts";

export function addChatCommand(program: Command): void {
  program
    .command("chat")
    .description("talk to a chat model; from a pipe, each line is a turn")
    .argument("<source>", SOURCE)
    .option("--system <text>", "the system prompt (default: the chat template's own, if it has one)")
    .option("--tokens <n>", "the most tokens in an answer (default: 200)")
    .option("--temperature <t>", "0 always takes the likeliest token (default: 0.8)")
    .option("--top-p <p>", "draw only from the likeliest tokens that reach this probability (default: 1)")
    .option("--seed <n>", "the same seed gives the same answers (default: 0)")
    .option("--base", "leave the LoRA adapter out, to talk to the model as it was before")
    .action(async (source: string, { system, base, ...flags }: ChatOptions & SayOptions, command: Command) => {
      // A bad flag is refused now, and not after the model has loaded and the user has typed.
      const sampling = parseOptions(SAMPLING, flags);
      await withModel(source, async (model) => {
        warn(model.warnings.splice(0));
        const conversation = await model.chat({ system, base });
        const replies = await talk(conversation, sampling, !wantsJson(command)).finally(() => conversation.close());
        if (wantsJson(command)) printResult(command, { messages: conversation.messages, replies }, "");
      });
    });
}

async function talk(conversation: Conversation, sampling: SayOptions, streams: boolean): Promise<Reply[]> {
  const replies: Reply[] = [];
  for await (const { text, signal } of readTurns()) {
    const reply = await conversation.say(text, { ...sampling, signal, onText: streams ? printPiece : undefined });
    if (streams) printPiece("\n");
    if (reply.finishReason === "length") note("The answer was cut short. --tokens sets how long one may be.");
    if (reply.droppedTokens > 0 && replies.every(({ droppedTokens }) => droppedTokens === 0)) {
      warn([
        `The conversation has outgrown the model's context, so the model no longer sees ` +
          `${count(reply.droppedTokens)} of its oldest tokens.`,
      ]);
    }
    replies.push(reply);
  }
  return replies;
}
