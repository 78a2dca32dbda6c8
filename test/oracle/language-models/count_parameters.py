"""Records how many parameters transformers gives the full-size recipes. The meta device allocates nothing."""

import json
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    BertConfig,
    DeepseekV3Config,
    LlamaConfig,
    MixtralConfig,
    Qwen2_5_VLConfig,
    Qwen3MoeConfig,
    T5Config,
)

from families import CLASSES, class_of

FILE = Path(__file__).resolve().parents[2] / "recipes" / "parameter-counts.json"


def llama(layers, hidden, heads, ffn, vocab=32000):
    return LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        num_key_value_heads=8,
        intermediate_size=ffn,
        vocab_size=vocab,
    )


def qwen3_moe(layers, hidden, heads, expert_ffn):
    """The defaults have the published vocabulary, key heads and experts."""
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads}
    return Qwen3MoeConfig(**sizes, head_dim=128, moe_intermediate_size=expert_ffn)


def count(config):
    with torch.device("meta"):
        build = class_of(config) if config.model_type in CLASSES else AutoModelForCausalLM.from_config
        return build(config).num_parameters()


CONFIGS = {
    "llama3-145m": llama(12, 768, 16, 2688),
    "llama2-70b-lora": llama(80, 8192, 64, 28672),  # Without the adapter.
    "mixtral-8x7b": MixtralConfig(),  # Its defaults are 8x7B's.
    "llama3-8b": llama(32, 4096, 32, 14336, 128256),
    "llama3-70b": llama(80, 8192, 64, 28672, 128256),
    "llama3-405b": llama(126, 16384, 128, 53248, 128256),
    "qwen3-30b-a3b": qwen3_moe(48, 2048, 32, 768),
    "qwen3-235b-a22b": qwen3_moe(94, 4096, 64, 1536),
    "deepseek-v3": DeepseekV3Config(),  # Its defaults are the published model's.
    "mini-bert": BertConfig(),  # Its defaults are BERT-base's.
    "mini-t5": T5Config(num_layers=12, d_model=768, num_heads=12, d_ff=3072),
    "mini-qwen-vl": Qwen2_5_VLConfig(
        text_config={
            "num_hidden_layers": 28,
            "hidden_size": 3584,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "intermediate_size": 18944,
        },
        vision_config={"hidden_size": 1280},
    ),
}

counts = json.dumps({name: count(config) for name, config in CONFIGS.items()}, indent=2)
FILE.write_text(counts + "\n")
print(counts)
