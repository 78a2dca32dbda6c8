import { expose } from "comlink";

/** Sends numbers to a GPU buffer and reads them back. */
async function roundTrip(values: number[]): Promise<number[]> {
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) throw new Error("No WebGPU adapter in the worker");
  const device = await adapter.requestDevice();
  const data = new Float32Array(values);
  const usage = GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ;
  const buffer = device.createBuffer({ size: data.byteLength, usage });
  device.queue.writeBuffer(buffer, 0, data);
  device.queue.submit([]); // Deno holds writes back until a submission
  await buffer.mapAsync(GPUMapMode.READ);
  const result = [...new Float32Array(buffer.getMappedRange())];
  device.destroy();
  return result;
}

export type RoundTrip = typeof roundTrip;
expose(roundTrip);
