import { expose } from "comlink";
import { listenForEnd } from "../../src/index.ts";
import { previewText } from "../data/preview-text.ts";
import { copyFolder, copyRun, downloadBase, lookUpBase } from "../finetune/base-loading.ts";
import { LiveRun } from "../runs/live-run.ts";
import { ggufOfRun, zipRun } from "../runs/model-files.ts";
import { compareLayouts } from "../shard/measure.ts";
import { sendFieldsOfErrors } from "../shell/error-transfer.ts";

const api = Object.assign(new LiveRun(), {
  compareLayouts,
  lookUpBase,
  downloadBase,
  copyFolder,
  copyRun,
  zipRun,
  ggufOfRun,
  previewText,
});

export type TrainingApi = typeof api;

listenForEnd();
sendFieldsOfErrors();
expose(api);
