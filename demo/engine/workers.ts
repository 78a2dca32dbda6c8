/** Bundlers find a worker by exactly this form. */

export function startTrainingWorker(): Worker {
  return new Worker(new URL("./training-worker.ts", import.meta.url), { type: "module" });
}

export function startKernelsWorker(): Worker {
  return new Worker(new URL("./kernels-worker.ts", import.meta.url), { type: "module" });
}

export function startPlanWorker(): Worker {
  return new Worker(new URL("./plan-worker.ts", import.meta.url), { type: "module" });
}

export function startCourseWorker(): Worker {
  return new Worker(new URL("./course-worker.ts", import.meta.url), { type: "module" });
}
