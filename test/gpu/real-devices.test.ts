// What real GPUs and their runtimes do, played by wrapping the software adapter's methods.

import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { sizesOf } from "../../src/checks/case.ts";
import { CASES } from "../../src/checks/catalog.ts";
import { poseProblem, runProblem, traceProblem } from "../../src/checks/run.ts";
import { summarize } from "../../src/gpu/adapter.ts";
import { collectGarbage } from "../../src/gpu/garbage.ts";
import { Gpu } from "../../src/gpu/gpu.ts";
import { Queue } from "../../src/gpu/queue.ts";
import { MAX_STAGED_BYTES } from "../../src/gpu/uploads.ts";
import { CompileError, fallBack } from "../../src/graph/fallback.ts";
import { state } from "../../src/graph/tensor.ts";
import { addTo, converted, launch, output, trace } from "../../src/graph/trace.ts";
import { Workspace } from "../../src/graph/workspace.ts";
import { copyKernel } from "../../src/kernels/copy/kernel.ts";
import { oneThreadEach } from "../../src/kernels/kernel.ts";
import { RankOpener } from "../../src/train/cluster/rank-opener.ts";
import { resolveRecipe } from "../../src/train/recipe/recipe.ts";
import { TINY } from "../support/runs.ts";

vi.mock("../../src/gpu/garbage.ts", { spy: true });

const ON_GPU = { adapterClass: "gpu" };
const ON_CPU = { adapterClass: "software" };
const ones = state("ones", [4], "f32", () => Float32Array.of(1, 1, 1, 1));
const total = state("total", [4]);

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

async function openWorkspace(sharers = 1) {
  const gpu = await Gpu.open("default", sharers);
  onTestFinished(() => gpu.close());
  return new Workspace(gpu);
}

/** `replacement` gets a function that calls the real method, and then the arguments. */
function wrap(object, method, replacement) {
  const real = object[method];
  return vi.spyOn(object, method).mockImplementation(function (...args) {
    return replacement((...changed) => real.apply(this, changed), ...args);
  });
}

function problemOf(name, sizes = {}) {
  const definition = CASES.find((candidate) => candidate.name === name);
  return poseProblem(definition, sizesOf(definition, sizes));
}

async function outputsOf(workspace, programs) {
  const io = { inputs: {}, outputs: {} };
  for (const replay of workspace.load(programs)) await replay(io);
  return io.outputs;
}

test("a kernel whose code would grow with its sizes baked in takes no more memory each time that it runs", async () => {
  const workspace = await openWorkspace();
  const kernel = {
    name: "indexing",
    buffers: { x: "update ints" },
    sizes: { n: 1 },
    grid: oneThreadEach(32),
    // With 32 baked in, the product becomes a shift, which needs one constant more.
    code: () => `fn run(task: u32) {
      var y = task;
      for (var i = 0u; i < params.n; i++) { ${"y = y * y + task;".repeat(200)} }
      store_x(params.n * params.tasks + task, y);
    }`,
    flops: 1,
  };
  const [replay] = workspace.load([trace(ON_GPU, () => launch(kernel, { x: state("x", [128], "u32") }))]);
  const bytesAfter = async (dispatches) => {
    for (let i = 0; i < dispatches; i++) {
      await replay();
      workspace.gpu.queue.flush();
    }
    await workspace.gpu.queue.drain();
    return Deno.memoryUsage().rss;
  };
  const before = await bytesAfter(10);
  expect((await bytesAfter(400)) - before).toBeLessThan(25e6);
});

test("spent command encoders are collected as the submits mount up", async () => {
  const { gpu } = await openWorkspace();
  let first: WeakRef<GPUCommandEncoder> | undefined;
  const { createCommandEncoder } = gpu.device;
  // A spy would keep what it returns.
  gpu.device.createCommandEncoder = () => {
    const encoder = createCommandEncoder.call(gpu.device);
    first ??= new WeakRef(encoder);
    return encoder;
  };
  collectGarbage.mockClear();
  await gpu.queue.drain();
  gpu.queue.counts.submits += 1024;
  await gpu.queue.drain();
  await gpu.queue.drain();
  expect(collectGarbage).toHaveBeenCalledOnce();
  expect(first.deref()).toBeUndefined();
});

test("eight ranks together stage no more than the bound, and uploads still land whole and in order", async () => {
  const workspace = await openWorkspace(8);
  let [staged, most] = [0, 0];
  wrap(GPUQueue.prototype, "writeBuffer", (write, buffer, offset, bytes) => {
    staged += bytes.byteLength;
    most = Math.max(most, staged);
    write(buffer, offset, bytes);
  });
  wrap(GPUBuffer.prototype, "mapAsync", async (map, ...args) => {
    await map(...args);
    staged = 0;
  });
  const count = 2_500_000;
  const values = new Float32Array(count).map((_, index) => index);
  const [x, y] = [state("x", [count]), state("y", [count])];
  const [copy] = workspace.load([trace(ON_GPU, () => launch(copyKernel(count / 4), { x, y }))]);
  workspace.write(x, values);
  workspace.write(x, Float32Array.of(-1));
  values.fill(0);
  await copy();
  const copied = new Float32Array((await workspace.read([y]))[0]);
  expect(copied.findIndex((value, index) => value !== (index || -1))).toBe(-1);
  expect(8 * most).toBe(MAX_STAGED_BYTES);
});

test.each([
  ["linear layer", ON_GPU],
  ["AdamW", ON_CPU],
])("%s gives the same bits when every launch is cut into parts", async (name, tuning) => {
  const { gpu } = await openWorkspace();
  const run = async () => {
    const before = gpu.queue.counts.dispatches;
    const outputs = await outputsOf(new Workspace(gpu), traceProblem(problemOf(name), tuning));
    const bits = Object.values(outputs).map((bytes) => new Uint32Array(bytes).join());
    return { bits, dispatches: gpu.queue.counts.dispatches - before };
  };
  const whole = await run();
  vi.spyOn(Queue.prototype, "partsFor").mockReturnValue(3);
  const cut = await run();
  expect(cut.dispatches).toBeGreaterThan(whole.dispatches);
  expect(cut.bits).toEqual(whole.bits);
});

test.each([
  ["Apple M2", 1e12, [25, 25, 25, 25]],
  ["Apple M2", 1e11, [100]],
  ["NVIDIA GeForce RTX 3060", 1.5e11, [50, 50]],
])("on %s, a launch of %d operations is dispatched as %j workgroups", async (description, flops, parts) => {
  vi.spyOn(GPUAdapter.prototype, "info", "get").mockReturnValue({ description });
  const workspace = await openWorkspace();
  const dispatched = vi.spyOn(workspace.gpu.queue, "dispatch");
  const [x, y] = [state("x", [6400, 4]), state("y", [6400, 4])];
  await outputsOf(workspace, [trace(ON_GPU, () => launch({ ...copyKernel(6400), flops: 0.99 * flops }, { x, y }))]);
  expect(dispatched.mock.calls.map(([{ workgroups }]) => workgroups)).toEqual(parts);
});

test.each([
  ["an earlier submit", true],
  ["the submit that reads back", false],
])("when %s is dropped without an error, the readback is refused", async (_, isEarlier) => {
  const workspace = await openWorkspace();
  const { gpu } = workspace;
  const [add] = workspace.load([trace(ON_GPU, () => launch(copyKernel(1), { x: ones, y: addTo(total) }))]);
  await workspace.read([total]);
  await add();
  vi.spyOn(GPUQueue.prototype, "submit").mockImplementationOnce(() => {});
  if (isEarlier) gpu.queue.flush();
  await expect(workspace.read([total])).rejects.toThrow("reported work as done that it did not run");
  await gpu.recover();
  await add();
  expect(new Float32Array((await workspace.read([total]))[0])[0]).toBe(1);
});

test("work that never finishes ends in an error", async () => {
  const { gpu } = await openWorkspace();
  vi.spyOn(GPUBuffer.prototype, "mapAsync").mockReturnValueOnce(new Promise(() => {}));
  vi.useFakeTimers();
  const outcome = gpu.queue.drain().catch((error) => error);
  await vi.advanceTimersByTimeAsync(61_000);
  expect((await outcome).message).toContain("The GPU has made no progress for 61 s");
});

test("a lost device ends the wait under way, and is never waited on again, which would panic Deno", async () => {
  const loss = Promise.withResolvers();
  vi.spyOn(GPUDevice.prototype, "lost", "get").mockReturnValue(loss.promise);
  const gpu = await Gpu.open();
  const maps = vi.spyOn(GPUBuffer.prototype, "mapAsync").mockReturnValue(new Promise(() => {}));
  const polls = vi.spyOn(GPUQueue.prototype, "onSubmittedWorkDone");
  const waiting = gpu.queue.drain();
  loss.resolve({ message: "reset" });
  await expect(waiting).rejects.toThrow(/device was lost \(reset\).* train again into the same folder/);
  await gpu.recover();
  await expect(gpu.queue.drain()).rejects.toThrow("device was lost");
  await gpu.close();
  expect([maps.mock.calls.length, polls.mock.calls.length]).toEqual([1, 0]);
});

test("Apple's GPU is held to the host's memory, and a card with its own is not", async () => {
  const recipe = resolveRecipe(TINY, { "model.vocab": 300 });
  const open = (description) => {
    vi.spyOn(GPUAdapter.prototype, "info", "get").mockReturnValue({ description });
    const lines = { rank: 0, peers: new Map(), watchdog: { postMessage() {}, close() {} } };
    const opener = new RankOpener();
    return opener.open({ recipe, trains: false, hostMemory: 1000 }, lines).finally(() => opener.close());
  };
  await expect(open("Apple M2")).rejects.toThrow("too big for this device");
  await expect(open("NVIDIA GeForce RTX 3060")).resolves.toBeDefined();
});

test("what is not finite is still caught under a compiler that assumes all arithmetic is", async () => {
  // This compiler makes a finite number of every float whose bits are looked at, unless it comes straight from a load.
  const bitsOfComputed = /bitcast<u32>\((?!load_)/g;
  wrap(GPUDevice.prototype, "createShaderModule", (create, { code }) =>
    create({
      code: `${code.replace(bitsOfComputed, "finite_bits(").replace(/let is_nan = .*;/, "let is_nan = false;")}
        fn finite_bits(x: f32) -> u32 { return select(bitcast<u32>(x), 0u, (~bitcast<u32>(x) & 0x7f800000) == 0); }`,
    }),
  );
  const workspace = await openWorkspace();
  for (const problem of [
    problemOf("AdamW on a non-finite gradient"),
    problemOf("AdamW on a non-finite gradient", { fault: 3 }),
  ]) {
    expect((await runProblem(workspace.gpu, problem, ON_GPU)).failure).toBeUndefined();
  }
  // NVIDIA's NaN has every bit set, so rounding it to bf16 would carry into the sign.
  const nans = state("nans", [4], "f32", () => Uint32Array.of(0x7fffffff, 0xffffffff, 0x7fc00000, 0x7fff8000));
  const { y } = await outputsOf(workspace, [trace(ON_GPU, () => output({ y: converted(nans, "bf16") }))]);
  expect([...new Float32Array(y)]).toEqual(Array(4).fill(Number.NaN));
});

test.each([
  ["linear layer", /var<workgroup>/, "The matmul variant registers-4x4 takes over"],
  ["RMSNorm", /var<workgroup>/, "The rows variant thread takes over"],
  ["AdamW", /fn run/, undefined],
])("%s, where the driver cannot compile %s", async (name, unsupported, warning) => {
  const workspace = await openWorkspace();
  const sources = new Map();
  wrap(GPUDevice.prototype, "createShaderModule", (create, descriptor) => {
    const module = create(descriptor);
    sources.set(module, descriptor.code);
    return module;
  });
  wrap(GPUDevice.prototype, "createComputePipelineAsync", async (create, descriptor) => {
    if (unsupported.test(sources.get(descriptor.compute.module))) throw new Error("X3511: unable to unroll");
    return await create(descriptor);
  });
  const problem = problemOf(name);
  const error = await runProblem(workspace.gpu, problem, ON_GPU).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(CompileError);
  expect(error.message).toMatch(/could not compile the kernel \S+ \(X3511: unable to unroll\)/);
  if (!warning) return expect(() => fallBack(error, ON_GPU)).toThrow("X3511");
  const { tuning, warnings } = fallBack(error, ON_GPU);
  expect(warnings[0]).toContain(warning);
  expect((await runProblem(workspace.gpu, problem, tuning)).failure).toBeUndefined();
});

const unnamed = (isFallbackAdapter, maxBufferSize = 1) => ({
  info: { vendor: "", architecture: "", device: "", description: "", isFallbackAdapter },
  features: new Set(),
  limits: Object.create({ maxBufferSize }),
});

test.each([
  ["says that it is a fallback, as in Firefox 153", unnamed(true), null, "software"],
  ["is just like a fallback that does not say so", unnamed(false), unnamed(false), "software"],
  ["has other limits than the fallback", unnamed(false, 2), unnamed(false), "gpu"],
  ["is in a browser that marks its fallback", unnamed(false), unnamed(true), "gpu"],
  ["is in a browser with no fallback", unnamed(false), null, "gpu"],
])("an unnamed adapter that %s", async (_, adapter, fallback, expected) => {
  vi.spyOn(navigator.gpu, "requestAdapter").mockResolvedValue(fallback);
  expect((await summarize(adapter, adapter)).class).toBe(expected);
});
