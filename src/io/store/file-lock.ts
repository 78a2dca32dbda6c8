/**
 * Takes the operating system's exclusive lock on a file, which ends with the process, however that ends. Deno has a call
 * for it. Node has none, so there each system is asked in its own way for a lock that Deno's also respects.
 */
import { IS_NODE } from "../../util/runtime.ts";

export interface LockedFile {
  /** The file's number in its file system, which tells it from a later file of the same name. */
  inode: number | null;
  release(): void;
}

/** The flags with which `open` itself takes the lock, or fails at once. Node has no names for them. */
const LOCKING_FLAGS: Partial<Record<NodeJS.Platform, number>> = {
  darwin: 0x20 | 0x4, // O_EXLOCK and O_NONBLOCK
  win32: 0x1000_0000, // UV_FS_O_EXLOCK
};

/**
 * Makes the file if need be, and gives undefined if another has it locked. Some network file systems have no locks, and
 * a run on one is better unguarded than refused, so there this succeeds.
 */
export async function lockFile(path: string): Promise<LockedFile | undefined> {
  try {
    return await (IS_NODE ? lockInNode(path, LOCKING_FLAGS[process.platform]) : lockInDeno(path));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "EAGAIN" || code === "EBUSY") return undefined;
    if (code === "ENOTSUP" && IS_NODE) return await lockInNode(path, 0);
    throw error;
  }
}

async function lockInDeno(path: string): Promise<LockedFile | undefined> {
  const file = await Deno.open(path, { write: true, create: true });
  if (!(await file.tryLock(true).catch(() => true))) return void file.close();
  return { inode: (await file.stat()).ino, release: () => file.close() };
}

async function lockInNode(path: string, lockingFlags: number | undefined): Promise<LockedFile | undefined> {
  const { closeSync, constants, fstatSync, openSync } = process.getBuiltinModule("node:fs");
  const descriptor = openSync(path, constants.O_WRONLY | constants.O_CREAT | (lockingFlags ?? 0));
  if (lockingFlags === undefined && (await isRefusedByFlock(descriptor))) return void closeSync(descriptor);
  return { inode: fstatSync(descriptor).ino, release: () => closeSync(descriptor) };
}

/**
 * Linux has no such flag, so the standard program `flock` is lent the open file. A lock belongs to the open file and not
 * to the process that took it, so it stays with us when the program exits.
 */
function isRefusedByFlock(descriptor: number): Promise<boolean> {
  const { spawn } = process.getBuiltinModule("node:child_process");
  const flock = spawn("flock", ["-n", "3"], { stdio: ["ignore", "ignore", "ignore", descriptor] });
  return new Promise((resolve) =>
    flock.on("exit", (status) => resolve(status === 1)).on("error", () => resolve(false)),
  );
}
