/** The signals that ask a command to stop, so that it can save its work first. */

/** A second Ctrl-C sooner than this is the task runner's echo of the first. */
const ECHO_MS = 500;
const SIGHUP = 1;
const SIG_IGN = 1n;

/** Deno takes SIGHUP over once anything listens for any signal, so this is asked at the very start. */
const OUTLIVES_TERMINAL = isUnderNohup();

/** Aborts on the first Ctrl-C, SIGTERM or SIGHUP. A later Ctrl-C or SIGTERM quits at once. */
export function interruptSignal(): AbortSignal {
  const controller = new AbortController();
  let firstAt = 0;
  const interrupt = (): void => {
    firstAt ||= performance.now();
    if (performance.now() - firstAt > ECHO_MS) Deno.exit(130);
    controller.abort();
  };
  Deno.addSignalListener("SIGINT", interrupt);
  Deno.addSignalListener(Deno.build.os === "windows" ? "SIGBREAK" : "SIGTERM", interrupt);
  // A closing terminal may hang up more than once, through the shell and through the kernel, and nobody is impatient.
  Deno.addSignalListener("SIGHUP", () => {
    if (!OUTLIVES_TERMINAL) controller.abort();
  });
  return controller.signal;
}

/** nohup starts a command with SIGHUP ignored, so that it outlives its terminal. */
function isUnderNohup(): boolean {
  if (Deno.build.os === "windows") return false;
  try {
    const libc = Deno.dlopen(Deno.build.os === "darwin" ? "libSystem.dylib" : "libc.so.6", {
      sigaction: { parameters: ["i32", "pointer", "buffer"], result: "i32" },
    });
    // With no new action, sigaction only reports the present one, in a struct that starts with the handler.
    const action = new BigUint64Array(32);
    libc.symbols.sigaction(SIGHUP, null, action);
    libc.close();
    return action[0] === SIG_IGN;
  } catch {
    return false; // Without the C library, a run that is saved and stopped is better than one that is killed.
  }
}
