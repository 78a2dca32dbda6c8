// Lavapipe 22 compiles this shader again for each dispatch, and keeps every copy: `deno run -A lavapipe-leak.js`.
// It bakes in the first uniform, 128, which makes the code longer. With the argument `decoy`, a zero comes first.
const device = await (await navigator.gpu.requestAdapter()).requestDevice();
const hasDecoy = Deno.args[0] === "decoy";
const code = `struct U { ${hasDecoy ? "zero: u32, rows: u32" : "rows: u32, zero: u32"} }
  @group(0) @binding(0) var<uniform> u: U; @group(0) @binding(1) var<storage, read_write> x: array<u32>;
  @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) { if (u.zero != 0) { return; }
    if (id.x < u.rows) { var y = x[id.x]; ${"y = y * y + id.x;".repeat(200)} x[y % u.rows] = y / u.rows; } }`;
const pipeline = device.createComputePipeline({
  layout: "auto",
  compute: { module: device.createShaderModule({ code }) },
});
const usages = [GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST, GPUBufferUsage.STORAGE];
const buffers = usages.map((usage) => device.createBuffer({ size: 32, usage }));
device.queue.writeBuffer(buffers[0], 0, new Uint32Array(hasDecoy ? [0, 128] : [128, 0]));
const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
for (let i = 1; i <= 1500; i++) {
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, group);
  pass.dispatchWorkgroups(1);
  pass.end();
  device.queue.submit([encoder.finish()]);
  if (i % 100 === 0) await device.queue.onSubmittedWorkDone();
  if (i % 500 === 0) console.log(`${i} dispatches: ${Deno.memoryUsage().rss >> 20} MiB`);
}
