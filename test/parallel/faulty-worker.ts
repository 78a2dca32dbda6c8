// A rank's worker whose GPU goes wrong on request. The request comes as a message that Comlink ignores.
import "../../src/train/rank-worker.ts";

let device: GPUDevice;
const { requestDevice } = GPUAdapter.prototype;
GPUAdapter.prototype.requestDevice = async function (descriptor) {
  device = await requestDevice.call(this, descriptor);
  return device;
};

const FAULTS = {
  throws() {
    device.createCommandEncoder = () => {
      throw new Error("A fault for the test.");
    };
  },
  crashes() {
    throw new Error("A fault for the test.");
  },
  stalls() {
    GPUBuffer.prototype.mapAsync = () => new Promise(() => {});
  },
  spins() {
    for (;;);
  },
  "loses its device": () => device.destroy(),
};

addEventListener("message", ({ data }) => FAULTS[data?.fault]?.());
