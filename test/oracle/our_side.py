"""Runs Shardlab from Python."""

import json
import subprocess
import tempfile
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]


def deno(script: str, *arguments, stdin: str = "") -> str:
    command = [ROOT / "node_modules/.bin/deno", "run", "-A", script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def shardlab(*arguments) -> None:
    deno("src/cli/main.ts", *arguments, "--json")


def run_model(source: str | Path, ids: list[int], tokens: int = 0) -> dict:
    """Our `logits` [len(ids), vocab] and `warnings`, and so many greedy `tokens` with their `tokensPerSecond`."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "logits.f32")
        request = {"source": str(source), "ids": ids, "tokens": tokens, "out": str(out)}
        result = json.loads(deno("test/oracle/run-model.ts", stdin=json.dumps(request)))
        logits = torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)
    return result | {"logits": logits.view(len(ids), -1)}


def errors(actual: torch.Tensor, expected: torch.Tensor) -> dict[str, float]:
    """The largest difference in a logit, and the largest of ‖a − b‖ / ‖b‖ over the positions."""
    difference = actual.double() - expected.double()
    relative = difference.norm(dim=-1) / expected.double().norm(dim=-1)
    return {"absolute": difference.abs().max().item(), "relative": relative.max().item()}
