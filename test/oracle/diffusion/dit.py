"""Diffusion transformers written straight from their formulas: one sample at a time, so no packing or masks."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

SIGMA_DATA = 0.5
MAX_FPS_WIDTH = 256
MIN_LOSS_TIME = 0.2


@dataclass(frozen=True)
class Config:
    """Field names are those of `model` in expected.json."""

    variant: str
    layers: int
    hidden: int
    heads: int
    kvHeads: int
    headDim: int
    ffn: int
    experts: int
    capacity: float
    patch: int
    channels: int
    text: str
    vocab: int
    textDim: int
    textLength: int
    maxFrames: int
    maxSide: int
    objective: str | None = None
    ropeTheta: float | None = None

    @property
    def fps_width(self) -> int:
        return min(MAX_FPS_WIDTH, self.hidden)


@dataclass(frozen=True)
class Sample:
    clip: Tensor  # [T, H, W, C]
    noise: Tensor  # [T, H, W, C]
    sigma: float
    fps: float
    caption: Tensor  # Word ids [n], or embeddings [n, textDim].
    is_text_dropped: bool


@dataclass(frozen=True)
class Denoising:
    output: Tensor  # The network's F, [T, H, W, C].
    denoised: Tensor  # D, [T, H, W, C].
    token_losses: Tensor  # [tokens]


def sinusoid(x: Tensor | float, width: int, shift: int) -> Tensor:
    """[...] -> [..., width], sines first."""
    half = width // 2
    frequencies = 10000.0 ** (-torch.arange(half, dtype=torch.float64) / (half - shift))
    angles = torch.as_tensor(x, dtype=torch.float64)[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def patchify(clip: Tensor, patch: int) -> Tensor:
    """[T, H, W, C] -> [(t, row, column), (patch row, patch column, channel)]."""
    frames, height, width, channels = clip.shape
    split = clip.reshape(frames, height // patch, patch, width // patch, patch, channels)
    return split.transpose(2, 3).reshape(-1, patch * patch * channels)


def unpatchify(tokens: Tensor, shape: torch.Size, patch: int) -> Tensor:
    frames, height, width, channels = shape
    split = tokens.reshape(frames, height // patch, width // patch, patch, patch, channels)
    return split.transpose(2, 3).reshape(shape)


class DiT:
    def __init__(self, config: Config, weights: dict[str, Tensor]) -> None:
        self.config = config
        self.weights = weights
        # The narrowest win of any expert's choice so far. In f32 a narrow one could go the other way.
        self.choice_margin = math.inf

    def denoise(self, sample: Sample) -> Denoising:
        return {None: self.edm, "flow-clean": self.clean_flow}[self.config.objective](sample)

    def clean_flow(self, sample: Sample) -> Denoising:
        """The network gives the clean clip, and the loss is on the velocity that follows from it."""
        t = torch.tensor(math.log(sample.sigma / SIGMA_DATA), dtype=torch.float64).sigmoid().item()
        noisy = torch.lerp(sample.clip, sample.noise, t)
        output = self.network(noisy, t, sample.fps, self.text(sample))
        velocity, wanted = ((noisy - clean) / max(t, MIN_LOSS_TIME) for clean in (output, sample.clip))
        return Denoising(output, output, patchify((velocity - wanted) ** 2, self.config.patch).mean(dim=1))

    def edm(self, sample: Sample) -> Denoising:
        """EDM preconditioning and loss."""
        sigma = sample.sigma
        variance = sigma**2 + SIGMA_DATA**2
        clean = SIGMA_DATA * sample.clip
        noisy = clean + sigma * sample.noise
        output = self.network(noisy / math.sqrt(variance), math.log(sigma) / 4, sample.fps, self.text(sample))
        denoised = SIGMA_DATA**2 / variance * noisy + sigma * SIGMA_DATA / math.sqrt(variance) * output
        errors = variance / (sigma * SIGMA_DATA) ** 2 * (denoised - clean) ** 2
        return Denoising(output, denoised, patchify(errors, self.config.patch).mean(dim=1))

    def network(self, clip: Tensor, c_noise: float, fps: float, text: Tensor) -> Tensor:
        config = self.config
        x = self.linear("patch_embed", patchify(clip, config.patch))
        positions = self.positions(clip.shape)
        self.turns = self.rope_turns(clip.shape) if config.ropeTheta else None
        condition = self.condition(c_noise, fps)
        if config.variant == "plain":
            x = x + positions
            for layer in range(config.layers):
                x = self.plain_block(f"layers.{layer}", x, condition, text)
        else:
            for layer in range(config.layers):
                x = self.llama_block(f"layers.{layer}", x + positions, condition, text)
        return unpatchify(self.linear("output", x), clip.shape, config.patch)

    def positions(self, shape: torch.Size) -> Tensor:
        """[tokens, hidden]."""
        patch, hidden = self.config.patch, self.config.hidden
        grid = shape[0], shape[1] // patch, shape[2] // patch
        frame, row, column = torch.cartesian_prod(*map(torch.arange, grid)).T
        if self.config.variant == "plain":
            side = 3 * hidden // 8
            return torch.cat([sinusoid(frame, hidden // 4, 0), sinusoid(column, side, 0), sinusoid(row, side, 0)], 1)
        axes = {"frame": frame, "row": row, "column": column}
        return sum(self.weights[f"positions.{axis}.weight"][index] for axis, index in axes.items())

    def rope_turns(self, shape: torch.Size) -> Tensor:
        """Complex numbers of length 1, [tokens, 1, headDim / 2]."""
        patch, pairs = self.config.patch, self.config.headDim // 2
        places = torch.cartesian_prod(*map(torch.arange, (shape[0], shape[1] // patch, shape[2] // patch))).T
        side = max(1, 3 * pairs // 8)
        counts = pairs - 2 * side, side, side
        frequencies = [self.config.ropeTheta ** (-torch.arange(n, dtype=torch.float64) / n) for n in counts]
        return torch.exp(1j * torch.cat([at[:, None] * f for at, f in zip(places, frequencies)], dim=1))[:, None]

    def rotate(self, x: Tensor) -> Tensor:
        turned = torch.complex(*x.chunk(2, dim=-1)) * self.turns
        return torch.cat([turned.real, turned.imag], dim=-1)

    def condition(self, c_noise: float, fps: float) -> Tensor:
        """[hidden]."""
        noise = self.embedder("noise_embed", sinusoid(c_noise, self.config.hidden, 0))
        rate = self.embedder("fps_embed", sinusoid(fps, self.config.fps_width, 1))
        return self.rms_norm("condition_norm", noise + rate, 1e-6)

    def text(self, sample: Sample) -> Tensor:
        """[n, textDim]."""
        length = len(sample.caption)
        if sample.is_text_dropped:
            return torch.zeros(length, self.config.textDim, dtype=torch.float64)
        if self.config.text == "embeddings":
            return sample.caption
        return self.weights["caption.words.weight"][sample.caption] + self.weights["caption.places.weight"][:length]

    def plain_block(self, layer: str, x: Tensor, condition: Tensor, text: Tensor) -> Tensor:
        branches = {
            "self_attn": lambda y: self.attention(f"{layer}.self_attn", y),
            "cross_attn": lambda y: self.attention(f"{layer}.cross_attn", y, text),
            "mlp": lambda y: self.gelu_mlp(f"{layer}.mlp", y),
        }
        for name, branch in branches.items():
            shift, scale, gate = self.modulation(layer, name, condition)
            x = x + gate * branch(F.layer_norm(x, x.shape[-1:], eps=1e-5) * (1 + scale) + shift)
        return x

    def llama_block(self, layer: str, x: Tensor, condition: Tensor, text: Tensor) -> Tensor:
        shift, scale, gate = self.modulation(layer, "self_attn", condition)
        y = self.rms_norm(f"{layer}.norm", x, 1e-5) * (1 + scale) + shift
        x = x + gate * self.attention(f"{layer}.self_attn", y)
        # NeMo has no residual here, which leaves its MLP with only the cross-attention's output to read.
        x = x + self.attention(f"{layer}.cross_attn", x, text)
        shift, scale, gate = self.modulation(layer, "mlp", condition)
        y = self.rms_norm(f"{layer}.norm", x, 1e-5) * (1 + scale) + shift
        if self.config.experts > 0:
            return x + gate * self.expert_choice(f"{layer}.moe", y)
        return x + gate * self.swiglu(f"{layer}.mlp", y)

    def modulation(self, layer: str, branch: str, condition: Tensor) -> list[Tensor]:
        parts = "shift", "scale", "gate"
        return [self.linear(f"{layer}.modulation.{branch}_{part}", F.silu(condition)) for part in parts]

    def attention(self, name: str, x: Tensor, text: Tensor | None = None) -> Tensor:
        """Attends to the text if there is one, else to x itself."""
        config = self.config
        source, prefix = (x, "") if text is None else (text, "text_")
        q = self.linear(f"{name}.q_proj", x).unflatten(1, (config.heads, config.headDim))
        k = self.linear(f"{name}.{prefix}k_proj", source).unflatten(1, (config.kvHeads, config.headDim))
        v = self.linear(f"{name}.{prefix}v_proj", source).unflatten(1, (config.kvHeads, config.headDim))
        if config.variant == "plain":
            q = self.rms_norm(f"{name}.q_norm", q, 1e-6)
            k = self.rms_norm(f"{name}.k_norm", k, 1e-6)
        if config.ropeTheta and text is None:
            q, k = self.rotate(q), self.rotate(k)
        kv_head = torch.arange(config.heads) // (config.heads // config.kvHeads)
        scores = torch.einsum("qhd,khd->hqk", q, k[:, kv_head]) * config.headDim**-0.5
        mixed = torch.einsum("hqk,khd->qhd", scores.softmax(dim=-1), v[:, kv_head])
        return self.linear(f"{name}.o_proj", mixed.flatten(1))

    def expert_choice(self, name: str, x: Tensor) -> Tensor:
        tokens = len(x)
        quota = min(max(math.floor(tokens * self.config.capacity / self.config.experts), 1), tokens)
        affinities = self.linear(f"{name}.router", x).softmax(dim=1)
        y = torch.zeros_like(x)
        for expert, affinity in enumerate(affinities.T):
            # Stable, so that a tie goes to the lower token.
            ranked, order = affinity.detach().sort(descending=True, stable=True)
            if quota < tokens:
                self.choice_margin = min(self.choice_margin, (ranked[quota - 1] - ranked[quota]).item())
            taken = order[:quota]
            y = y.index_add(0, taken, affinity[taken, None] * self.swiglu(f"{name}.experts.{expert}", x[taken]))
        return y

    def swiglu(self, name: str, x: Tensor) -> Tensor:
        gated = F.silu(self.linear(f"{name}.gate_proj", x)) * self.linear(f"{name}.up_proj", x)
        return self.linear(f"{name}.down_proj", gated)

    def gelu_mlp(self, name: str, x: Tensor) -> Tensor:
        return self.linear(f"{name}.down_proj", F.gelu(self.linear(f"{name}.up_proj", x), approximate="tanh"))

    def embedder(self, name: str, x: Tensor) -> Tensor:
        return self.linear(f"{name}.linear_2", F.silu(self.linear(f"{name}.linear_1", x)))

    def rms_norm(self, name: str, x: Tensor, eps: float) -> Tensor:
        return x * (x.square().mean(dim=-1, keepdim=True) + eps).rsqrt() * self.weights[f"{name}.weight"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))
