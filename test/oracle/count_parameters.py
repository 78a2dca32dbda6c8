"""Records how many parameters transformers gives the full-size text recipes. The meta device allocates nothing."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, MixtralConfig

FILE = Path(__file__).parent.parent / "recipes" / "parameter-counts.json"


def llama(layers, hidden, heads, ffn):
    return LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        num_key_value_heads=8,
        intermediate_size=ffn,
    )


def count(config):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config).num_parameters()


CONFIGS = {
    "llama3-145m": llama(12, 768, 16, 2688),
    "llama2-70b-lora": llama(80, 8192, 64, 28672),  # Without the adapter.
    "mixtral-8x7b": MixtralConfig(),  # Its defaults are 8x7B's.
}

counts = json.dumps({name: count(config) for name, config in CONFIGS.items()}, indent=2)
FILE.write_text(counts + "\n")
print(counts)
