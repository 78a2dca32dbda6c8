"""Runs the comparison's tasks in PyTorch on the CPU. Each line of input is a JSON request, and gets one line back."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

Tensors = dict[str, torch.Tensor]
Work = Callable[[], Tensors]

# OpenMP's threads spin for up to 200 ms after their work, which would slow the next contender.
SETTLE_SECONDS = 0.25


def matmul(tensors: Tensors, layout: str) -> Work:
    a = tensors["a"].T if layout == "tn" else tensors["a"]
    b = tensors["b"].T if layout == "nt" else tensors["b"]
    return lambda: {"c": a @ b}


def attention(tensors: Tensors) -> Work:
    q, k, v, d_out = (tensors[name].transpose(0, 1)[None].requires_grad_() for name in ("q", "k", "v", "dOut"))

    def work() -> Tensors:
        out = scaled_dot_product_attention(q, k, v, is_causal=True)
        results = (out, *torch.autograd.grad(out, (q, k, v), d_out))
        return {name: result[0].transpose(0, 1) for name, result in zip(("out", "dQ", "dK", "dV"), results)}

    return work


def steps(tensors: Tensors, config: dict, tokens: list[int], targets: list[int], length: int) -> Work:
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    # Only loading from a folder converts the experts to the layout that this version of transformers keeps.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})
        model = AutoModelForCausalLM.from_pretrained(folder).train()
    ids, labels = torch.tensor(tokens).view(-1, length), torch.tensor(targets)

    def work() -> Tensors:
        model.zero_grad()
        loss = cross_entropy(model(ids, use_cache=False).logits.flatten(0, 1), labels)
        loss.backward()
        return {"loss": loss} | {name: weight.grad for name, weight in model.named_parameters() if name in tensors}

    return work


class Server:
    work: Work

    def version(self) -> str:
        return f"{torch.__version__}, {torch.get_num_threads()} threads"

    def load(self, suite: str, tensors: dict[str, dict], settings: dict) -> None:
        inputs = {name: torch.tensor(t["values"], dtype=torch.float32).view(t["shape"]) for name, t in tensors.items()}
        self.work = {"steps": steps, "matmul": matmul, "attention": attention}[suite](inputs, **settings)

    def time(self, repetitions: int) -> float:
        started = time.perf_counter()
        for _ in range(repetitions):
            self.work()
        milliseconds = 1000 * (time.perf_counter() - started)
        time.sleep(SETTLE_SECONDS)
        return milliseconds

    def results(self) -> dict[str, list[float]]:
        return {name: tensor.flatten().tolist() for name, tensor in self.work().items() if tensor is not None}


if __name__ == "__main__":
    server = Server()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"value": getattr(server, request["action"])(**request["args"])}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), flush=True)
