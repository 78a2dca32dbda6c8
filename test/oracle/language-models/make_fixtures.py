"""Writes test/fixtures/ from transformers' own models: all of cases.py, or those named as arguments."""

import copy
import json
import re
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from cases import CASES, ROW_COUNT, Case
from reference import NearTie, forward, gradients, greedy_continuation, training_curves
from rows import collate, random_rows, write_rows

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
MAX_SEEDS = 1000
PROMPT_LENGTH = 5
GREEDY_TOKENS = 24
# A continuation stuck on one token would still match with a broken KV cache.
MIN_DISTINCT_GREEDY_TOKENS = 6


def random_model(config: PreTrainedConfig, seed: int, dtype: torch.dtype) -> PreTrainedModel:
    """Weights that `dtype` holds exactly, and large enough that attention and routing are far from uniform."""
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager", experts_implementation="eager")
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        biases = [(name, bias) for name, bias in model.named_buffers() if name.endswith("e_score_correction_bias")]
        for name, weight in [*model.named_parameters(), *biases]:
            # Gemma's norms add 1 to their gains.
            is_gain = re.search(r"(norm|ln_.)\.weight$", name) and config.model_type != "gemma3_text"
            weight.normal_(mean=1.0 if is_gain else 0.0, std=0.2, generator=generator)
            weight.copy_(weight.to(dtype))
    return model.double().eval()


def save_model(model: PreTrainedModel, folder: Path, dtype: torch.dtype = torch.float32, **options) -> None:
    copy.deepcopy(model).to(dtype).save_pretrained(folder, **options)
    (folder / "generation_config.json").unlink()


def with_disk_names(model: PreTrainedModel, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Saves the tensors as if they were weights, so that transformers itself renames them and splits the experts."""
    carrier = copy.deepcopy(model)
    with torch.no_grad():
        for name, weight in carrier.named_parameters():
            weight.copy_(tensors[name])
    with tempfile.TemporaryDirectory() as folder:
        save_model(carrier, Path(folder))
        stored = load_file(Path(folder, "model.safetensors"))
    return {name: tensor.clone() for name, tensor in stored.items() if not name.endswith("e_score_correction_bias")}


def find_fair_seed(case: Case) -> tuple[PreTrainedModel, list[dict], dict]:
    """The model, rows and expected.json of the first seed with no near-tie and a varied continuation."""
    for seed in range(MAX_SEEDS):
        model = random_model(case.config, seed, case.stored_as)
        rows = random_rows(seed, ROW_COUNT, case.recipe["data.seqLength"], case.config.vocab_size)
        prompt = rows[0]["input_ids"][:PROMPT_LENGTH]
        try:
            eval_loss = forward(model, collate(rows)).loss.item()
            curves = training_curves(model, rows, case.recipe)
            tokens = greedy_continuation(model, prompt, GREEDY_TOKENS)
        except NearTie:
            continue
        if len(set(tokens)) >= MIN_DISTINCT_GREEDY_TOKENS:
            greedy = {"prompt": prompt, "tokens": tokens}
            return model, rows, {"seed": seed, "recipe": case.recipe, **curves, "evalLoss": eval_loss, "greedy": greedy}
    raise RuntimeError(f"None of {MAX_SEEDS} seeds makes a fair fixture. Use fewer rows or larger weights.")


def write_case(case: Case, folder: Path) -> PreTrainedModel:
    model, rows, expected = find_fair_seed(case)
    save_model(model, folder, case.stored_as, max_shard_size=case.max_shard_size)
    write_rows(folder / "rows.jsonl", rows)
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")

    first_batch = collate(rows[: case.recipe["data.globalBatch"]])
    named_gradients = with_disk_names(model, gradients(model, first_batch, case.recipe))
    tensors = {f"grad.{name}": gradient for name, gradient in named_gradients.items()}
    tensors["logits"] = forward(model, first_batch).logits[0].detach().float()
    save_file(tensors, folder / "expected.safetensors")
    print(f"{folder.name}: seed {expected['seed']}")
    return model


def main() -> None:
    torch.set_num_threads(1)  # Fixes the order of sums.
    logging.disable_progress_bar()
    models = {name: write_case(CASES[name], FIXTURES / name) for name in sys.argv[1:] or CASES}
    if "mixtral" in models:
        save_model(models["mixtral"], FIXTURES / "mixtral-fused", save_original_format=False)


if __name__ == "__main__":
    main()
