// An install from a git URL runs `prepare` and no other script, so the package has to be built here.
// But `npm ci` and `npx shardlab` in a clone run it too, and they need no build.
import process from "node:process";

// npm sets this only while it installs the dev dependencies of a git dependency, just before it packs it.
if (process.env._PACOTE_NO_PREPARE_) await import("./build.js");
