/**
 * WebGPU throws nothing: a bad call voids its submit and leaves stale numbers behind.
 * So every call runs inside an error scope, and every wait for the GPU checks what the scopes caught.
 */
export class Faults {
  private readonly pending = new Set<Promise<void>>();
  private first: Error | undefined;

  constructor(private readonly device: GPUDevice) {
    device.lost.then(({ message }) => this.note(new Error(`The GPU device was lost: ${message || "no reason given"}`)));
  }

  /** Runs `work`, and blames `subject` for any error that the device raises because of it. */
  watch<T>(subject: () => string, work: () => T): T {
    this.device.pushErrorScope("out-of-memory");
    this.device.pushErrorScope("validation");
    try {
      return work();
    } finally {
      const scopes = Promise.all([this.device.popErrorScope(), this.device.popErrorScope()]);
      const noted = scopes
        .then(([invalid, outOfMemory]) => {
          if (outOfMemory) throw new Error(`The GPU ran out of memory for ${subject()}. Use a smaller model or batch.`);
          if (invalid) throw new Error(`The GPU refused ${subject()}: ${invalid.message}`);
        })
        .catch((error: Error) => this.note(error))
        .finally(() => this.pending.delete(noted));
      this.pending.add(noted);
    }
  }

  /** Throws the first fault so far. A device that has had one stays failed, until `forget`. */
  async check(): Promise<void> {
    await Promise.all(this.pending);
    if (this.first) throw this.first;
  }

  forget(): void {
    this.first = undefined;
  }

  private note(error: Error): void {
    this.first ??= error;
  }
}
