"""Records how bitsandbytes quantizes a matrix to NF4 and to int8, in blocks of 64. It needs no GPU."""

from pathlib import Path

import bitsandbytes.functional as bnb
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[2] / "fixtures" / "quantized"
BLOCK = 64


def around(points):
    """Blocks whose absmax is 1, that hold each of the points and the floats on either side of it."""
    values = torch.cat([points, *(torch.nextafter(points, torch.tensor(end)) for end in (-2.0, 2.0))])
    values = torch.nn.functional.pad(values, (0, -len(values) % (BLOCK - 1))).view(-1, BLOCK - 1)
    return torch.nn.functional.pad(values, (0, 1), value=1.0)


torch.manual_seed(0)
levels = bnb.get_4bit_type("nf4", device="cpu")
blocks = torch.cat(
    [
        torch.randn(32, BLOCK) * torch.logspace(-6, 2, 32)[:, None],
        (torch.randn(16, BLOCK) * 0.05).bfloat16().float(),
        torch.randn(2, BLOCK) ** 5,  # Outliers.
        torch.zeros(1, BLOCK),
        around((levels[:-1] + levels[1:]) / 2),
        around((torch.arange(-127, 127, 3) + 0.5) / 127),
    ]
)
weights = blocks[: len(blocks) // 3 * 3].reshape(-1, 3 * BLOCK)
assert weights.numel() == blocks.numel()

packed, state = bnb.quantize_4bit(weights, blocksize=BLOCK, quant_type="nf4")
# bitsandbytes gives each row of int8 one absmax, so each block is passed as a row.
codes, absmax, _ = torch.ops.bitsandbytes.int8_vectorwise_quant(weights.view(-1, BLOCK))
tensors = {
    "weights": weights,
    "nf4": bnb.dequantize_4bit(packed, state),
    "int8": bnb.int8_vectorwise_dequant(codes, absmax).view_as(weights),
    "int8.codes": codes.float().view_as(weights),
}
FOLDER.mkdir(exist_ok=True)
save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, FOLDER / "expected.safetensors")
