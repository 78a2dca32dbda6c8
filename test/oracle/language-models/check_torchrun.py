"""Exports tiny runs, continues each under torchrun on two CPU processes, and compares the next ten steps with ours."""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from our_side import deno, shardlab

TOLERANCE = 1e-3
EXPORTED_AT, STEPS = 4, 14
# Few rows, so that the ten steps cross epochs; and a clip and a decay that are large enough to show.
COMMON = (
    "data.seqLength=24 data.split=100 data.globalBatch=6 data.microBatch=2 optim.lr=0.01 optim.warmupSteps=2 "
    "optim.clip=0.5 optim.weightDecay=0.3 optim.schedule=cosine trainer.checkpointEvery=4 trainer.tensorboard=false"
)
SIZE = "model.layers=2 model.hidden=16 model.heads=4 model.kvHeads=2 model.ffn=24 model.vocab=40 model.initStd=0.2"
LORA = "data.packing=true lora.rank=3 lora.alpha=5 lora.dropout=0"
MIXTRAL = f"mini-mixtral {SIZE} model.experts=3 model.topK=2 model.auxLoss=0.3"
CASES = {
    "llama": f"mini-llama {SIZE} model.tieEmbeddings=true optim.ema=0.9 trainer.seed=9007199254740991",
    "qwen3": f"mini-llama {SIZE} model.type=qwen3",
    # A batch that two ranks cannot halve.
    "mixtral": f"{MIXTRAL} data.packing=true data.globalBatch=5 data.microBatch=1 trainer.recompute=true",
    "llama-lora": f"mini-llama {LORA} model.from=test/fixtures/llama lora.targets=all-linear,lm_head",
    "mixtral-lora": f"{MIXTRAL} {LORA} lora.targets=all-linear data.shuffle=false optim.clip=0",
}
# These stop part of the way, and go on from the script's own checkpoint on one process.
RESUMED = {"llama", "llama-lora"}


def write_rows(path: Path) -> None:
    chance = random.Random(0)
    with path.open("w") as file:
        for _ in range(37):
            ids = [chance.randrange(1, 30) for _ in range(chance.randint(3, 20))]
            prompt = chance.randrange(len(ids) // 2)
            print(json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}), file=file)


def torchrun(folder: Path, processes: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", folder / "train.py"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True, timeout=300)


def compare(name: str, run: Path, exported: Path) -> bool:
    ours, theirs = (
        [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()] for folder in (run, exported)
    )
    pairs = list(zip(ours[EXPORTED_AT:], theirs, strict=True))
    keys = [key for key in ("step", "loss", "auxLoss", "gradNorm", "lr") if key in ours[0]]
    errors = {key: max(abs(one[key] - other[key]) for one, other in pairs) for key in keys}
    print(f"{name}, {len(pairs)} steps:", ", ".join(f"{key} {errors[key]:.1e}" for key in keys[1:]), flush=True)
    return len(pairs) == STEPS - EXPORTED_AT and all(error < TOLERANCE for error in errors.values())


def loss_of(source: Path, rows: Path) -> float:
    fields = [f"data.path={rows}", "data.seqLength=24", "data.packing=false"]
    return json.loads(deno("src/cli/main.ts", "eval", source, *fields, "--json"))["loss"]


def check(name: str, folder: Path, rows: Path) -> bool:
    run, exported = folder / "run", folder / "it's $(a) folder"
    recipe, *fields = CASES[name].split()
    train = ["train", recipe, *COMMON.split(), *fields, f"data.path={rows}", "--out", run]
    # The run finishes, and both sides then raise its steps.
    shardlab(*train, f"trainer.steps={EXPORTED_AT}")
    shardlab("export", run, "--format", "torchrun", "--steps", STEPS, "--out", exported)
    shardlab(*train, f"trainer.steps={STEPS}")
    torchrun(exported, 2)
    agrees = compare(name, run, exported)
    if name not in RESUMED:
        return agrees

    # As if the job had died after its checkpoint at step 8.
    for step in (12, STEPS):
        (exported / f"checkpoints/step-{step}").rename(folder / f"lost-{step}")
    torchrun(exported, 1)
    agrees &= compare(f"{name} resumed", run, exported)
    result = exported / f"checkpoints/step-{STEPS}" / ("adapter" if "lora" in name else "model")
    error = abs(loss_of(result, rows) - loss_of(run, rows))
    print(f"{name} read back: loss {error:.1e}", flush=True)
    return agrees and error < TOLERANCE


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        write_rows(rows)
        results = [check(name, Path(folder, name), rows) for name in sys.argv[1:] or CASES]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
