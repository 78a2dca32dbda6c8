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

export const FIREFOX_ADVICE = "One test needs Firefox. Install it, or set FIREFOX_PATH to its executable.";

export function findFirefox() {
  const chosen = process.env.FIREFOX_PATH;
  if (chosen) return isFile(chosen) ? chosen : findProgram(chosen);
  const applications = [
    "/Applications/Firefox.app/Contents/MacOS/firefox",
    join(process.env.ProgramFiles ?? "", "Mozilla Firefox/firefox.exe"),
  ];
  return ["firefox-esr", "firefox"].map(findProgram).find(Boolean) ?? applications.find(isFile);
}

/** @returns {boolean} whether both browsers are installed */
export function ensureBrowser() {
  const missing = [
    { find: findBrowser, chosen: process.env.CHROME_PATH, debian: "chromium", advice: browserAdvice() },
    { find: findFirefox, chosen: process.env.FIREFOX_PATH, debian: "firefox-esr", advice: FIREFOX_ADVICE },
  ].filter(({ find }) => !find());
  if (missing.length === 0) return true;
  const packages = missing.map(({ debian }) => debian);
  if (hasApt() && missing.every(({ chosen }) => !chosen)) return aptInstall("a browser for its tests", packages);
  for (const { advice } of missing) console.error(advice);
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
