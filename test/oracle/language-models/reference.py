"""Runs a transformers model the way Shardlab should: one batch, a training run, a greedy continuation."""

import copy
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from losses import balance_loss, summed_cross_entropy
from rows import Batch, collate

# Far above the rounding that an f32 run gathers over a few steps, so every correct implementation chooses alike.
MIN_LOGIT_GAP = 1e-3


class NearTie(Exception):
    """Rounding could change a choice of expert or token, so these weights make no fair fixture."""


def require_clear_choice(logits: torch.Tensor, chosen: int) -> None:
    ranked = logits.detach().topk(chosen + 1).values
    if (ranked[..., -2] - ranked[..., -1]).min() < MIN_LOGIT_GAP:
        raise NearTie


@dataclass(frozen=True)
class Forward:
    logits: torch.Tensor  # [sequences, length, vocab]
    loss: torch.Tensor
    balance_losses: list[torch.Tensor]  # One for each layer that has a router.

    def objective(self, recipe: dict) -> torch.Tensor:
        return self.loss + recipe.get("model.auxLoss", 0.0) * sum(self.balance_losses)


def forward(model: PreTrainedModel, batch: Batch) -> Forward:
    top_k = getattr(model.config, "num_experts_per_tok", None)
    # DeepSeek has no balance loss, and chooses by more than its logits.
    options = {"output_router_logits": True} if top_k and model.config.model_type != "deepseek_v3" else {}
    # No token sees the padding on its right. Masking it too would leave a windowed query in it with no key, and a NaN.
    output = model(input_ids=batch.input_ids, use_cache=False, **options)
    balance_losses = []
    for router_logits in output.get("router_logits", ()):
        require_clear_choice(router_logits[batch.is_token.flatten()], top_k)
        balance_losses.append(balance_loss(router_logits, batch, top_k))
    return Forward(output.logits, summed_cross_entropy(output.logits, batch) / batch.target_count, balance_losses)


def gradients(model: PreTrainedModel, batch: Batch, recipe: dict) -> dict[str, torch.Tensor]:
    """Unclipped, under the in-memory names. A tied matrix appears once."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    objective = forward(model, batch).objective(recipe)
    return dict(zip(weights, torch.autograd.grad(objective, list(weights.values()))))


def training_curves(initial: PreTrainedModel, rows: list[dict], recipe: dict) -> dict[str, list[float]]:
    model = copy.deepcopy(initial)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(
        [
            {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": recipe["optim.weightDecay"]},
            {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
        ],
        lr=recipe["optim.lr"],
        betas=(recipe["optim.beta1"], recipe["optim.beta2"]),
        eps=recipe["optim.eps"],
    )
    batch_size = recipe["data.globalBatch"]
    curves = {"losses": [], "gradNorms": []}
    for step in range(recipe["trainer.steps"]):
        result = forward(model, collate(rows[step * batch_size : (step + 1) * batch_size]))
        optimizer.zero_grad()
        result.objective(recipe).backward()
        norm = torch.nn.utils.clip_grad_norm_(weights, recipe["optim.clip"])
        assert norm > recipe["optim.clip"], "The clip must act, or the curve does not test it."
        optimizer.step()
        curves["losses"].append(result.loss.item())
        curves["gradNorms"].append(norm.item())
        if result.balance_losses:
            curves.setdefault("auxLosses", []).append(torch.stack(result.balance_losses).mean().item())
    return curves


@torch.no_grad()
def greedy_continuation(model: PreTrainedModel, prompt: list[int], count: int) -> list[int]:
    """Reruns the whole prefix for each token, so no KV cache is trusted. EOS is a token like any other."""
    ids = list(prompt)
    for _ in range(count):
        logits = forward(model, collate([{"input_ids": ids}])).logits[0, -1]
        require_clear_choice(logits, 1)
        ids.append(int(logits.argmax()))
    return ids[len(prompt) :]
