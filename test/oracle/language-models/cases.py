"""The models and training settings of the fixtures.

Sizes are awkward and settings differ from their usual defaults, so that a kernel which assumes a multiple of its
tile, or a trainer which ignores a field, gets a different answer.
"""

from dataclasses import dataclass

import torch
from transformers import (
    DeepseekV3Config,
    Gemma3TextConfig,
    GPT2Config,
    LlamaConfig,
    MistralConfig,
    MixtralConfig,
    PreTrainedConfig,
    Qwen2Config,
    Qwen3Config,
    Qwen3MoeConfig,
)

ROW_COUNT = 40

RECIPE = {
    "data.seqLength": 19,
    "data.globalBatch": 4,
    "data.shuffle": False,
    "data.packing": False,
    "data.split": "100,0,0",
    "optim.lr": 0.01,
    "optim.schedule": "constant",
    "optim.warmupSteps": 0,
    "optim.beta1": 0.85,
    "optim.beta2": 0.97,
    "optim.eps": 2e-5,
    "optim.weightDecay": 0.1,
    "optim.clip": 0.5,
    "trainer.steps": 10,
}


@dataclass(frozen=True)
class Case:
    config: PreTrainedConfig
    recipe: dict
    stored_as: torch.dtype = torch.float32
    max_shard_size: str = "1GB"


def mixtral(experts: int, balance_coefficient: float) -> Case:
    config = MixtralConfig(
        num_hidden_layers=2,
        hidden_size=32,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=22,
        vocab_size=61,
        num_local_experts=experts,
        num_experts_per_tok=2,
        router_aux_loss_coef=balance_coefficient,
        max_position_embeddings=64,
    )
    return Case(config, RECIPE | {"model.auxLoss": balance_coefficient})


# One shape for all the variants, so that they share their kernels.
VARIANT = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 22,
    "vocab_size": 50,
    "max_position_embeddings": 64,
}

# Of the four pairs of a head, this leaves one as it is, blends one and slows two.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 6.0,
    "low_freq_factor": 0.7,
    "high_freq_factor": 3.0,
    "original_max_position_embeddings": 32,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.5}
# The same, by YaRN's rule.
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16, "beta_fast": 2.0, "beta_slow": 0.3}

# These are compared on one batch and one step, under layouts that need an even length.
ONE_STEP = RECIPE | {"data.seqLength": 20, "trainer.steps": 1}
SMALL = VARIANT | {"hidden_size": 16, "intermediate_size": 14}
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 6}
LATENTS = {"num_key_value_heads": 4, "kv_lora_rank": 10, "qk_nope_head_dim": 4, "qk_rope_head_dim": 8, "v_head_dim": 8}
DEEPSEEK = SMALL | EXPERTS | LATENTS | {"n_routed_experts": 8, "first_k_dense_replace": 1, "rms_norm_eps": 1e-3}

CASES = {
    "llama": Case(
        LlamaConfig(
            num_hidden_layers=2,
            hidden_size=40,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=12,
            intermediate_size=54,
            vocab_size=67,
            rope_parameters={"rope_type": "default", "rope_theta": 500.0},
            rms_norm_eps=1e-3,
            max_position_embeddings=64,
        ),
        RECIPE,
    ),
    "llama-tied": Case(
        LlamaConfig(
            num_hidden_layers=2,
            hidden_size=32,
            num_attention_heads=2,
            num_key_value_heads=2,
            intermediate_size=48,
            vocab_size=50,
            tie_word_embeddings=True,
            max_position_embeddings=64,
        ),
        RECIPE,
    ),
    "llama3": Case(LlamaConfig(**VARIANT, rope_parameters=LLAMA3_ROPE), RECIPE, torch.bfloat16),
    "qwen2": Case(Qwen2Config(**VARIANT, tie_word_embeddings=True), RECIPE, torch.bfloat16, max_shard_size="16KB"),
    "mistral": Case(MistralConfig(**VARIANT, sliding_window=6, rope_parameters=LINEAR_ROPE), RECIPE, torch.float16),
    "mixtral": mixtral(experts=4, balance_coefficient=0.0),
    "mixtral-balanced": mixtral(experts=3, balance_coefficient=0.1),
    "qwen3": Case(Qwen3Config(**VARIANT, head_dim=12, tie_word_embeddings=True), ONE_STEP, torch.bfloat16),
    "qwen3-moe": Case(
        Qwen3MoeConfig(**SMALL, **EXPERTS, head_dim=8, num_experts=6, mlp_only_layers=[0], rope_parameters=YARN_ROPE),
        ONE_STEP | {"model.auxLoss": 0.1},
        torch.bfloat16,
    ),
    "gemma3": Case(
        Gemma3TextConfig(
            **SMALL | {"num_hidden_layers": 3},
            head_dim=8,
            query_pre_attn_scalar=5,
            sliding_window=6,
            layer_types=["sliding_attention", "full_attention", "sliding_attention"],
            rope_parameters={"full_attention": LINEAR_ROPE, "sliding_attention": {"rope_type": "default", "rope_theta": 20.0}},
            tie_word_embeddings=False,
            pad_token_id=None,
        ),
        ONE_STEP,
        torch.bfloat16,
    ),
    "gpt2": Case(
        GPT2Config(n_layer=2, n_embd=32, n_head=4, n_inner=22, vocab_size=50, n_positions=32, bos_token_id=1, eos_token_id=2),
        ONE_STEP,
        torch.bfloat16,
    ),
    "deepseek-v3": Case(
        DeepseekV3Config(
            **DEEPSEEK,
            q_lora_rank=6,
            n_group=4,
            topk_group=2,
            n_shared_experts=2,
            rope_parameters=YARN_ROPE | {"mscale": 0.8, "mscale_all_dim": 1.1},
        ),
        ONE_STEP,
        torch.bfloat16,
    ),
    "deepseek-v3-plain": Case(
        DeepseekV3Config(**DEEPSEEK, q_lora_rank=None, n_group=1, topk_group=1, norm_topk_prob=False, rope_interleave=False),
        ONE_STEP,
        torch.bfloat16,
    ),
}
