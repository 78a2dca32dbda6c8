// A user's script that defines its models itself. It prints what it finds as JSON, and must then exit without help.
import { decoderLayer, defineFamily, gatedMlp } from "shardlab/extend";
import "../../../examples/snake.ts";
import { loadPlugin, TrainedModel, Trainer } from "../../../src/index.ts";
import { storeWithText, TINY } from "../../support/runs.ts";

const LAYOUTS = [
  { "parallel.pp": 2, "data.microBatch": 2 },
  { "parallel.tp": 2, "parallel.dp": 2, "parallel.shard": "full", "parallel.transport": "shared" },
];
const OVERLAPPED = { "parallel.dp": 2, "parallel.overlap": true };

let workersStarted = 0;
globalThis.Worker = class extends Worker {
  constructor(url, options) {
    super(url, options);
    workersStarted++;
  }
};

const openDevices = new Set<GPUDevice>();
const { requestDevice } = GPUAdapter.prototype;
GPUAdapter.prototype.requestDevice = async function (descriptor) {
  const device = await requestDevice.call(this, descriptor);
  const destroy = device.destroy.bind(device);
  openDevices.add(device);
  return Object.assign(device, { destroy: () => void (openDevices.delete(device) && destroy()) });
};

defineFamily({
  name: "faulty",
  layer(root, config, index) {
    const layer = decoderLayer(root, config, index, (scope) => gatedMlp(scope, config));
    return (...args) => {
      if (index === 1) throw new RangeError("My second layer is wrong.");
      return layer(...args);
    };
  },
});

function open(type: string, overrides: object, options = {}): Promise<Trainer> {
  const all = { "model.type": type, "trainer.steps": 2, "trainer.evalBatches": 1, ...overrides };
  return Trainer.open(TINY, { store: storeWithText(), overrides: all, ...options });
}

const messageOf = (failing: Promise<unknown>): Promise<string> => failing.then(String, (error) => error.message);

/** Everything that opens a cluster: the trainer, its sampler, and a trained model. */
async function useSnake(layout: object) {
  const [store, losses] = [storeWithText(), []];
  const trainer = await open("snake", layout, { store, out: "run" });
  await trainer.run({ onStep: ({ loss }) => void losses.push(loss) });
  const sampled = await trainer.generate("It", { tokens: 3 });
  const hasTimeline = (await trainer.replayTimeline()) !== undefined;
  await trainer.close();
  const weights = (await store.read("run/checkpoints/step-2/model.safetensors")).toBase64();
  const evaluation = await (await TrainedModel.open(store, "run")).evaluate();
  return { losses, sampled, hasTimeline, weights, evaluation };
}

async function useEveryLayout() {
  const results = [];
  for (const layout of LAYOUTS) results.push(await useSnake(layout));
  return results;
}

/** Changes a method of WebGPU for the length of `work`. */
async function during<T>(prototype: object, name: string, change, work: () => Promise<T>): Promise<T> {
  const original = prototype[name];
  prototype[name] = change(original);
  return await work().finally(() => Object.assign(prototype, { [name]: original }));
}

async function faults() {
  const thrown = [];
  for (const transport of ["workers", "shared"]) {
    thrown.push(await messageOf(open("faulty", { ...LAYOUTS[0], "parallel.transport": transport })));
  }
  const hasty = await open("snake", { "trainer.stallSeconds": 0.5 });
  let slowKernels = 2;
  const slowly = (compile) =>
    function (descriptor) {
      if (slowKernels-- > 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800);
      return compile.call(this, descriptor);
    };
  const generate = (): Promise<string> => hasty.generate("It", { tokens: 1 }).finally(() => hasty.close());
  const text = await during(GPUDevice.prototype, "createComputePipelineAsync", slowly, generate);

  const trainer = await open("snake", OVERLAPPED);
  const [, second] = openDevices;
  second.createCommandEncoder = () => {
    throw new Error("A fault for the test.");
  };
  return { thrown, slowKernels, text, midRun: await messageOf(trainer.run()) };
}

async function tuning() {
  const [warnings, reports] = [[], []];
  const trainer = await open("snake", { "trainer.tune": true }, { onTuning: (report) => reports.push(report) });
  await trainer.run();
  warnings.push(...trainer.warnings);
  await trainer.close();
  return { warnings, timed: reports.at(-1).timed };
}

async function comparison() {
  const inline = await useEveryLayout();
  const workersForInline = workersStarted;
  await loadPlugin(new URL("../../../examples/snake.ts", import.meta.url));
  return { inline, workersForInline, inWorkers: await useEveryLayout(), lacking: await messageOf(open("faulty", {})) };
}

const found = await { comparison, faults, tuning }[Deno.args[0]]();
console.log(JSON.stringify({ ...found, workersStarted, openDevices: openDevices.size }));
