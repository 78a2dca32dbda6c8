"""Writes test/fixtures/dit-* from the diffusion transformers in dit.py."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from dit import Config, Denoising, DiT, Sample

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
MAX_SEEDS = 1000
MIN_CHOICE_MARGIN = 1e-4

PLAIN = Config(
    variant="plain",
    layers=2,
    hidden=32,
    heads=4,
    kvHeads=2,
    headDim=8,
    ffn=22,
    experts=0,
    capacity=2,
    patch=2,
    channels=3,
    text="words",
    vocab=11,
    textDim=10,
    textLength=5,
    maxFrames=3,
    maxSide=6,
)
CASES = {
    "dit-plain": PLAIN,
    "dit-llama": replace(PLAIN, variant="llama", headDim=12),
    "dit-ec": replace(PLAIN, variant="llama", experts=5),
    "dit-embeddings": replace(PLAIN, layers=1, text="embeddings"),
    "dit-flow": replace(PLAIN, layers=1, headDim=16, objective="flow-clean", ropeTheta=10.0),
}

# (frames, rows, columns) in patches, sigma, fps, words, whether the text is dropped.
SAMPLES = [
    ((3, 2, 3), 0.7, 24.0, [3, 7, 3, 10, 0], False),
    ((1, 1, 1), 40.0, 30.0, [5, 5, 1], False),
    ((1, 4, 6), 0.01, 1.0, [7, 2, 9, 2], False),
    ((2, 2, 2), 3.0, 12.5, [4, 3], True),
    ((2, 6, 1), 0.15, 60.0, [10], False),
]

Shapes = dict[str, tuple[int, ...]]


def layer_shapes(config: Config) -> Shapes:
    """Names lack their `layers.N.` and `.weight`."""
    hidden, ffn = config.hidden, config.ffn
    queries, keys = config.heads * config.headDim, config.kvHeads * config.headDim
    is_plain = config.variant == "plain"
    shapes: Shapes = {} if is_plain else {"norm": (hidden,)}
    for branch in ("self_attn", "cross_attn", "mlp") if is_plain else ("self_attn", "mlp"):
        shapes |= {f"modulation.{branch}_{part}": (hidden, hidden) for part in ("shift", "scale", "gate")}
    for name, prefix, source in ("self_attn", "", hidden), ("cross_attn", "text_", config.textDim):
        shapes |= {f"{name}.q_proj": (queries, hidden), f"{name}.o_proj": (hidden, queries)}
        shapes |= {f"{name}.{prefix}k_proj": (keys, source), f"{name}.{prefix}v_proj": (keys, source)}
        if is_plain:
            shapes |= {f"{name}.q_norm": (config.headDim,), f"{name}.k_norm": (config.headDim,)}
    if config.experts > 0:
        shapes["moe.router"] = (config.experts, hidden)
    for mlp in [f"moe.experts.{expert}" for expert in range(config.experts)] or ["mlp"]:
        shapes |= {f"{mlp}.up_proj": (ffn, hidden), f"{mlp}.down_proj": (hidden, ffn)}
        if not is_plain:
            shapes[f"{mlp}.gate_proj"] = (ffn, hidden)
    return shapes


def weight_shapes(config: Config) -> Shapes:
    hidden, features = config.hidden, config.patch**2 * config.channels
    biased: Shapes = {
        "patch_embed": (hidden, features),
        "output": (features, hidden),
        "noise_embed.linear_1": (hidden, hidden),
        "noise_embed.linear_2": (hidden, hidden),
        "fps_embed.linear_1": (config.fps_width, config.fps_width),
        "fps_embed.linear_2": (hidden, config.fps_width),
    }
    shapes = biased | {"condition_norm": (hidden,)}
    if config.variant == "llama":
        shapes["positions.frame"] = (config.maxFrames, hidden)
        shapes["positions.row"] = shapes["positions.column"] = (config.maxSide, hidden)
    if config.text == "words":
        shapes["caption.words"] = (config.vocab, config.textDim)
        shapes["caption.places"] = (config.textLength, config.textDim)
    for layer in range(config.layers):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in layer_shapes(config).items()}
    biases = {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()} | biases


def normal(shape: tuple[int, ...], generator: torch.Generator, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Float64 values that f32 holds exactly."""
    return torch.empty(shape, dtype=torch.float32).normal_(mean, std, generator=generator).double()


def random_weight(name: str, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Keeps every branch near unit size. Training's zero gates would hide most of the model from the loss."""
    if name.endswith("norm.weight"):
        return normal(shape, generator, mean=1.0, std=0.2)
    if name.endswith(".bias"):
        return normal(shape, generator, std=0.2)
    if name.startswith("caption."):
        return normal(shape, generator, std=0.7)
    return normal(shape, generator, std=shape[1] ** -0.5)


def random_samples(config: Config, generator: torch.Generator) -> list[Sample]:
    samples = []
    for (frames, rows, columns), sigma, fps, words, is_text_dropped in SAMPLES:
        shape = frames, rows * config.patch, columns * config.patch, config.channels
        clip, noise = normal(shape, generator), normal(shape, generator)
        caption = torch.tensor(words) if config.text == "words" else normal((len(words), config.textDim), generator)
        f32_sigma = torch.tensor(sigma, dtype=torch.float32).item()
        samples.append(Sample(clip, noise, f32_sigma, fps, caption, is_text_dropped))
    return samples


def find_fair_seed(config: Config) -> tuple[int, DiT, list[Sample], list[Denoising]]:
    """The first seed at which no expert's choice is a near-tie."""
    for seed in range(MAX_SEEDS):
        generator = torch.Generator().manual_seed(seed)
        shapes = weight_shapes(config)
        weights = {name: random_weight(name, shape, generator).requires_grad_() for name, shape in shapes.items()}
        model = DiT(config, weights)
        samples = random_samples(config, generator)
        results = [model.denoise(sample) for sample in samples]
        if model.choice_margin >= MIN_CHOICE_MARGIN:
            return seed, model, samples, results
    raise RuntimeError(f"None of {MAX_SEEDS} seeds makes a fair fixture. Use fewer tokens or a larger router weight.")


def describe(config: Config, sample: Sample) -> dict:
    words = {"words": sample.caption.tolist()} if config.text == "words" else {}
    return {"sigma": sample.sigma, "fps": sample.fps, **words, "isTextDropped": sample.is_text_dropped}


def save_f32(tensors: dict[str, Tensor], path: Path) -> None:
    save_file({name: tensor.detach().float().contiguous() for name, tensor in tensors.items()}, path)


def write_case(config: Config, folder: Path) -> None:
    seed, model, samples, results = find_fair_seed(config)
    loss = torch.cat([result.token_losses for result in results]).mean()
    # Unlike backward(), this fails if the model leaves a weight unused.
    gradients = torch.autograd.grad(loss, list(model.weights.values()))

    tensors = {f"grad.{name}": gradient for name, gradient in zip(model.weights, gradients)}
    for index, (sample, result) in enumerate(zip(samples, results)):
        named = {"clip": sample.clip, "noise": sample.noise, "denoised": result.denoised, "output": result.output}
        if config.text == "embeddings":
            named["embedding"] = sample.caption
        tensors |= {f"{name}.{index}": tensor for name, tensor in named.items()}
    descriptions = [describe(config, sample) for sample in samples]
    fields = {name: value for name, value in asdict(config).items() if value is not None}
    expected = {"model": fields, "samples": descriptions, "loss": loss.item(), "seed": seed}

    folder.mkdir(exist_ok=True)
    save_f32(model.weights, folder / "model.safetensors")
    save_f32(tensors, folder / "expected.safetensors")
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    print(f"{folder.name}: seed {seed}")


def main() -> None:
    torch.set_num_threads(1)  # Fixes the order of sums.
    for name, config in CASES.items():
        write_case(config, FIXTURES / name)


if __name__ == "__main__":
    main()
