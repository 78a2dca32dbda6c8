/** The script of a rank's or the tuner's worker, unless the user gives one with `setWorkerFactory`. */
import { serveWorker } from "./service.ts";

serveWorker();
