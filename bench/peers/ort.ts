/** ONNX Runtime Web as its WebGPU guide advises: inputs and a preallocated output, all in GPU buffers. */
import * as ort from "onnxruntime-web/webgpu";
import { type Contender, elapsed, type Forms, mapValues, type Runner } from "./contender.ts";
import { type OnnxNode, onnxModel } from "./onnx-model.ts";
import type { MatmulTask } from "./tasks.ts";

const NO_BACKWARD = "no steps or attention, since it has no backward pass";

export async function start(): Promise<Contender> {
  ort.env.webgpu.powerPreference = "high-performance";
  // It loads its wasm and opens its device only with a first session.
  const probe = onnxModel([{ op: "Relu", inputs: ["x"], output: "y" }], { x: [4] }, { y: [4] });
  const { Worker } = globalThis;
  try {
    await (await ort.InferenceSession.create(probe, { executionProviders: ["webgpu"] })).release();
  } finally {
    // It takes Deno for Node, and replaces the global Worker, which our ranks need, with Node's.
    globalThis.Worker = Worker;
  }
  return {
    version: ort.env.versions.web,
    steps: () => NO_BACKWARD,
    matmul,
    attention: () => NO_BACKWARD,
  };
}

function matmul(task: MatmulTask): Forms {
  const { layout } = task.spec;
  const attributes = { transA: Number(layout === "tn"), transB: Number(layout === "nt") };
  const gemm = () => runner(task, [{ op: "Gemm", inputs: ["a", "b"], output: "c", attributes }]);
  if (layout === "nn")
    return { Gemm: gemm, MatMul: () => runner(task, [{ op: "MatMul", inputs: ["a", "b"], output: "c" }]) };
  const nodes = [
    { op: "Transpose", inputs: [layout === "tn" ? "a" : "b"], output: "flipped" },
    { op: "MatMul", inputs: layout === "tn" ? ["flipped", "b"] : ["a", "flipped"], output: "c" },
  ];
  return { Gemm: gemm, "Transpose, then MatMul": () => runner(task, nodes) };
}

/** Both operands are inputs of the graph, since in training neither is a constant. */
async function runner({ spec: { m, n }, inputs }: MatmulTask, nodes: readonly OnnxNode[]): Promise<Runner> {
  const shapes = mapValues(inputs, ({ shape }) => shape);
  // No graph capture: a run unregisters the buffers that it was given, so replays fail once sessions take turns.
  const session = await ort.InferenceSession.create(onnxModel(nodes, shapes, { c: [m, n] }), {
    executionProviders: ["webgpu"],
    preferredOutputLocation: "gpu-buffer",
  });
  const device = (await ort.env.webgpu.device) as GPUDevice;
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const { c, ...feeds } = mapValues({ ...inputs, c: { shape: [m, n], values: new Float32Array(m * n) } }, (tensor) => {
    const buffer = device.createBuffer({ size: tensor.values.byteLength, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(buffer, 0, Float32Array.from(tensor.values));
    return ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: tensor.shape });
  });
  const staging = device.createBuffer({ size: 4 * m * n, usage: MAP_READ | COPY_DST });

  async function read(count: number): Promise<Float32Array> {
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(c.gpuBuffer as GPUBuffer, 0, staging, 0, 4 * count);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ, 0, 4 * count);
    const values = new Float32Array(staging.getMappedRange(0, 4 * count).slice(0));
    staging.unmap();
    return values;
  }

  return {
    time: (repetitions) =>
      elapsed(async () => {
        for (let count = 0; count < repetitions; count++) await session.run(feeds, { c });
        await read(4);
      }),
    results: async () => ({ c: await read(m * n) }),
    async close() {
      await session.release();
      for (const buffer of [staging, c.gpuBuffer, feeds.a.gpuBuffer, feeds.b.gpuBuffer])
        (buffer as GPUBuffer).destroy();
    },
  };
}
