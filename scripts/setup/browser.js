import { homedir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { aptInstall, hasApt } from "./apt.js";
import { findProgram, isFile } from "./programs.js";

// Chrome comes first because Ubuntu's Chromium is a snap, which does not start in a container.
const PROGRAMS = ["google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge"];

/** The path of the browser that the tests drive: CHROME_PATH if set, or else an installed Chrome, Chromium or Edge. */
export function findBrowser() {
  const chosen = process.env.CHROME_PATH;
  if (chosen) return isFile(chosen) ? chosen : findProgram(chosen);
  return PROGRAMS.map(findProgram).find(Boolean) ?? applicationPaths().find(isFile);
}

/** What to tell a user for whom `findBrowser` found nothing. */
export function browserAdvice() {
  const chosen = process.env.CHROME_PATH;
  return chosen
    ? `CHROME_PATH is "${chosen}", which is not a file. Set it to the browser's executable, or unset it.`
    : "The browser tests need Chrome, Chromium or Edge. Install one, or set CHROME_PATH to its executable.";
}

/** @returns {boolean} whether a browser is installed */
export function ensureBrowser() {
  if (findBrowser()) return true;
  if (hasApt() && !process.env.CHROME_PATH) return aptInstall("a browser for its tests", ["chromium"]);
  console.error(browserAdvice());
  return false;
}

/** Where macOS and Windows keep browsers, which they leave off the PATH. */
function applicationPaths() {
  if (process.platform === "darwin") {
    return ["/Applications", join(homedir(), "Applications")].flatMap((folder) =>
      ["Google Chrome", "Chromium", "Microsoft Edge"].map((name) => join(folder, `${name}.app/Contents/MacOS`, name)),
    );
  }
  const executables = [
    "Google/Chrome/Application/chrome.exe",
    "Chromium/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
  ];
  const folders = ["ProgramFiles", "ProgramFiles(x86)", "LOCALAPPDATA"].flatMap((name) => process.env[name] ?? []);
  return executables.flatMap((executable) => folders.map((folder) => join(folder, executable)));
}
