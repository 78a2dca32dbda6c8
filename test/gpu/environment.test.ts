import { expect, it } from "vitest";

const SCRIPT = `import { requestAdapter } from "${new URL("../../src/gpu/adapter.ts", import.meta.url)}";
await requestAdapter();`;

async function askForAdapter(flag: string) {
  const program = `data:text/javascript,${encodeURIComponent(SCRIPT)}`;
  const args = ["run", "--config=deno.json", "--no-prompt", "--allow-read", flag, program];
  const env = { XDG_RUNTIME_DIR: "", SHARDLAB_WEBGPU: "" };
  const { code, stderr } = await new Deno.Command(Deno.execPath(), { args, env }).output();
  return { code, stderr: new TextDecoder().decode(stderr) };
}

it("keeps the driver quiet in a program that uses the library, and needs no permission to run", async () => {
  const [allowed, denied] = await Promise.all(["--allow-env=XDG_RUNTIME_DIR", "--deny-env"].map(askForAdapter));
  expect(allowed).toEqual({ code: 0, stderr: expect.not.stringContaining("XDG_RUNTIME_DIR") });
  expect(denied.code).toBe(0);
});
