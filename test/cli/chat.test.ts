import { fileURLToPath } from "node:url";
import { afterAll, expect, test } from "vitest";
import { FolderStore, TrainedModel } from "../../src/index.ts";
import { makeChatModels } from "../support/chat-model.ts";
import { runCli, startCli } from "../support/cli.ts";

const folder = await Deno.makeTempDir();
afterAll(() => Deno.remove(folder, { recursive: true }));
const { store, add } = await makeChatModels();
const model = await TrainedModel.open(store, await add({ context: 112 }));
for (const name of await store.list("model-0")) {
  await new FolderStore(folder).write(`model/${name}`, await store.read(`model-0/${name}`));
}

async function chat(input: string, ...flags: string[]) {
  const args = ["chat", "model", "--system", "Be brief.", "--tokens", "8", "--temperature", "0", ...flags];
  const child = startCli(folder, args, {}, "piped");
  await new Blob([input]).stream().pipeTo(child.stdin);
  const { code, stdout, stderr } = await child.output();
  return { code, stdout: new TextDecoder().decode(stdout), stderr: new TextDecoder().decode(stderr) };
}

test("from a pipe, each line that is not blank is a turn", async () => {
  const input = "Who are you?\r\n\n  \nAnd then?\nWhy?";
  const [json, plain] = await Promise.all([chat(input, "--json"), chat(input)]);
  const { messages, replies } = JSON.parse(json.stdout);
  const [first, second, third] = replies.map(({ text }) => text);
  const contents = messages.map(({ content }) => content);
  expect(contents).toEqual(["Be brief.", "Who are you?", first, "And then?", second, "Why?", third]);
  expect(second).toBe(await model.generate(messages.slice(0, 4), { tokens: 8, temperature: 0 }));
  expect(replies[1].cachedTokens).toBeGreaterThan(replies[0].promptTokens);
  expect([json.code, plain.code, plain.stdout]).toEqual([0, 0, `${first}\n${second}\n${third}\n`]);
  expect(plain.stderr).toMatch(/cut short.*outgrown the model's context/s);
});

test("a bad flag and a model with no template are refused before any input is read", async () => {
  const plain = fileURLToPath(new URL("../fixtures/run-format-1", import.meta.url));
  for (const [args, cause] of [
    [["model", "--top-p", "2"], "topP"],
    [[plain], "no chat template"],
  ]) {
    const result = await runCli(folder, ["chat", ...args]);
    expect(result).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(cause) });
  }
});
