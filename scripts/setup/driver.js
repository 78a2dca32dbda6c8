// On Linux, Deno reaches a GPU through Vulkan, and Mesa's lavapipe driver stands in where there is no GPU.
// This looks for a driver's files, not for an adapter: installing again would not mend a driver that fails.
import { readdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { aptInstall, hasApt } from "./apt.js";
import { isFile } from "./programs.js";

const ADVICE = `Shardlab found no Vulkan driver. Install your GPU's, or Mesa's software one:
  Fedora: sudo dnf install mesa-vulkan-drivers vulkan-loader
  Arch:   sudo pacman -S vulkan-swrast vulkan-icd-loader`;

/** @returns {boolean} whether a driver is installed */
export function ensureDriver() {
  // Metal and Direct3D come with the system.
  if (process.platform !== "linux") return true;
  const userChoseDriver = process.env.VK_DRIVER_FILES || process.env.VK_ICD_FILENAMES;
  if (userChoseDriver) return true;
  if (hasApt()) {
    return (hasDriver() && hasDebianLoader()) || aptInstall("a Vulkan driver", ["mesa-vulkan-drivers", "libvulkan1"]);
  }
  if (hasDriver()) return true;
  console.error(ADVICE);
  return false;
}

/** Looks for a driver's manifest where the Vulkan loader does. */
function hasDriver() {
  const { env } = process;
  const roots = [
    env.XDG_CONFIG_HOME || join(homedir(), ".config"),
    env.XDG_CONFIG_DIRS || "/etc/xdg",
    env.XDG_DATA_HOME || join(homedir(), ".local/share"),
    env.XDG_DATA_DIRS || "/usr/local/share:/usr/share",
    "/etc",
    "/run/opengl-driver/share", // NixOS
  ].flatMap((list) => list.split(":"));
  const hasManifest = (/** @type {string} */ root) =>
    entriesOf(join(root, "vulkan/icd.d")).some((name) => name.endsWith(".json"));
  return Boolean(env.VK_ADD_DRIVER_FILES) || roots.some(hasManifest);
}

/** GPU containers often have the vendor's driver but not the loader. */
function hasDebianLoader() {
  const architectures = entriesOf("/usr/lib").filter((name) => name.includes("-linux-"));
  const folders = [...architectures.map((name) => join("/usr/lib", name)), "/usr/local/lib"];
  const userFolders = process.env.LD_LIBRARY_PATH?.split(":") ?? [];
  return [...folders, ...userFolders].some((folder) => isFile(join(folder, "libvulkan.so.1")));
}

/** @param {string} folder */
function entriesOf(folder) {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}
