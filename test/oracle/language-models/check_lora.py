"""Trains adapters with our CLI, exports each both ways, and checks that PEFT and transformers give our logits."""

import sys
import tempfile
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers.utils import logging

from check_export import load_whole
from our_side import ROOT, errors, run_model, shardlab
from rows import read_rows

FIXTURES = ROOT / "test" / "fixtures"
ATTENTION = "q_proj,k_proj,v_proj,o_proj"
TARGETS = {
    "llama": f"{ATTENTION},gate_proj,up_proj,down_proj,lm_head",
    "mixtral": ATTENTION,
    "qwen2": ATTENTION,
    "mistral": "q_proj,v_proj",
    "llama3": "k_proj,up_proj",
    "qwen3": "all-linear",
    "qwen3-moe": ATTENTION,
    "gemma3": "all-linear",
    "gpt2": "all-linear",
    "deepseek-v3": "q_a_proj,q_b_proj,kv_a_proj_with_mqa,kv_b_proj,o_proj",
}
SETTINGS = "lora.rank=5 lora.alpha=12 lora.dropout=0.1 data.seqLength=19 data.split=100 optim.lr=0.02 trainer.steps=10"
TOLERANCE = 1e-4
# An adapter that changed less than this would pass even if it were left out.
MIN_CHANGE = 0.05


def load_adapter(folder: Path) -> torch.nn.Module:
    """PEFT finds the base by itself. It only warns of a missing weight, and says nothing of a spare one."""
    model = AutoPeftModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    wanted = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    stored = load_file(folder / "adapter_model.safetensors").keys()
    if wanted != stored:
        sys.exit(f"{folder} lacks {sorted(wanted - stored)}, and has the unexpected {sorted(stored - wanted)}.")
    return model


@torch.no_grad()
def check(name: str, folder: Path) -> bool:
    base, run = FIXTURES / name, folder / "run"
    fields = [f"model.from={base}", f"data.path={base / 'rows.jsonl'}", f"lora.targets={TARGETS[name]}"]
    shardlab("train", "mini-llama", *fields, *SETTINGS.split(), "--out", run)
    for kind in ("peft", "hf"):
        shardlab("export", run, "--format", kind, "--out", folder / kind)

    ids = read_rows(base / "rows.jsonl")[0]["input_ids"]
    ours = run_model(run, ids)["logits"]
    models = {"base": load_whole(base), "PEFT": load_adapter(folder / "peft"), "merged": load_whole(folder / "hf")}
    found = {kind: errors(ours, model(torch.tensor([ids])).logits[0])["relative"] for kind, model in models.items()}
    print(f"{name} differs from", ", ".join(f"{kind} by {error:.1e}" for kind, error in found.items()), flush=True)
    return found["base"] > MIN_CHANGE and found["PEFT"] < TOLERANCE and found["merged"] < TOLERANCE


def main() -> None:
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        results = [check(name, Path(folder, name)) for name in sys.argv[1:] or TARGETS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
