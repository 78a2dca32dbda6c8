"""Writes test/fixtures/nn-ops.json: what PyTorch, in float64, makes of each expression, and its gradients.

An expression is valid both here and in test/nn/ops.test.ts, where the same names are those of shardlab/nn. Its tensors
a, b and c, and the gradient that comes from above, follow from `values`, which that test has too.
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F

UNARY = ["neg", "abs", "exp", "sin", "cos", "tanh", "sigmoid", "logSigmoid", "relu", "gelu", "silu"]
CASES = [
    *[(f"{op}(mul(a, 3))", [3, 5]) for op in UNARY],
    *[(f"{op}(add(abs(a), 0.1))", [3, 5]) for op in ["log", "sqrt", "rsqrt"]],
    *[(f"add({op}(mul(a, 200)), a)", [7]) for op in ["tanh", "sigmoid", "logSigmoid"]],
    *[(f"pow(a, {power})", [2, 5]) for power in [1, 2, 5, -2]],
    ("add(pow(a, 0), pow(relu(a), 1.5))", [2, 5]),
    *[(f"{op}(a, b)", [2, 1, 5], [3, 1]) for op in ["add", "sub", "mul", "div", "maximum", "minimum"]],
    ("add(a, b)", [3, 6], [3, 6]),
    ("mul(a, b)", [2, 3, 2, 5], [2, 1, 2, 1]),
    ("mul(a, b)", [2, 3, 2, 5], [3, 1, 5]),
    ("sub(div(2, a), mul(b, c))", [3, 5], [], [5]),
    ("maximum(a, a)", [5]),
    ("where(gt(a, 0), b, c)", [3, 5], [5], [3, 1]),
    ("mul(a, add(lt(a, b), eq(a, a)))", [3, 5], [5]),
    ("mul(a, detach(exp(a)))", [3, 5]),
    *[(f"{op}(a{dims})", [3, 2, 7]) for op in ["sum", "mean", "max"] for dims in ["", ", 0", ", 1, true", ", -1", ", [0, 2]"]],
    ("sum(a, 1)", [3, 1]),
    ("max(sub(neg(abs(a)), 1), -1)", [2, 5]),
    ("max(concat([a, a], 1), 1)", [2, 3]),
    ("mean(mul(a, a))", [131, 3]),
    *[(f"{op}(mul(a, 4), {dim})", [2, 3, 5]) for op in ["softmax", "logSoftmax"] for dim in [-1, 1]],
    ("logSoftmax(mul(a, 500))", [2, 5]),
    ("softmax(where(gt(b, -0.8), a, -Infinity))", [3, 9], [3, 9]),
    *[(f"reshape(a, {shape})", [2, 3, 4]) for shape in [[6, 4], [3, 8], [-1, 3], [24], [4, 6, 1]]],
    ("reshape(a, [5, 3])", [3, 5]),
    *[(f"transpose(a{dims})", [2, 3, 5]) for dims in ["", ", 0, 1", ", 0, 2"]],
    ("transpose(a, 1, 2)", [2, 3, 2, 8]),
    ("transpose(a)", [1, 5]),
    *[(f"slice(a, {cut})", [3, 4, 7]) for cut in ["0, 1", "1, 1, 3", "-1, 2, -1", "-1, -1"]],
    *[(f"slice(a, 1, {cut})", [2, 12]) for cut in ["4, 8", "4, 10", "1, 5"]],
    ("concat([a, b, c], -1)", [2, 3], [2, 4], [2, 6]),
    ("concat([a, b], 1)", [2, 1, 8], [2, 3, 8]),
    ("concat([a, b])", [3], [6]),
    ("gather(a, 1, tensor([6, 0, 6, 2, 6, 1, 1, 3, 5, 4], [2, 5]))", [2, 7]),
    ("gather(a, 0, tensor([2, 0, 1, 2, 2, 2], [2, 3]))", [3, 3]),
    *[("matmul(a, b)", *shapes) for shapes in [
        ([5, 7], [7, 3]), ([2, 5, 7], [7, 3]), ([3, 5, 7], [3, 7, 2]), ([2, 1, 3, 5], [3, 5, 2]),
        ([5], [5]), ([3, 5], [5]), ([5], [2, 5, 3]), ([3, 5], [2, 5, 3]), ([2, 19, 3], [2, 3, 2]),
    ]],
    ("crossEntropy(mul(a, 3), tensor([4, 0, 4]))", [3, 5]),
    ("logProbs(a, tensor([4, 0, 4, 1, 2, 6], [2, 3]))", [2, 3, 7]),
    ("mseLoss(a, b)", [3, 5], [3, 5]),
    ('attention(a, b, c, {"headDim": 4, "causal": true})', [2, 3, 8], [2, 3, 4], [2, 3, 4]),
    ('attention(a, b, c, {"headDim": 4})', [2, 3, 8], [2, 5, 8], [2, 5, 8]),
]


def values(seed, shape):
    """Multiples of 1/1024 within ±1, none of them zero, from the Lehmer generator."""
    state, drawn = seed * 7919 + 1, []
    for _ in range(torch.Size(shape).numel()):
        state = state * 48271 % 2147483647
        drawn.append((2 * (state % 1024) - 1023) / 1024)
    return torch.tensor(drawn, dtype=torch.float64).reshape(shape)


def on_tensors(function):
    return lambda *operands: function(*(torch.as_tensor(x, dtype=torch.float64) for x in operands)).double()


def reduction(function):
    return lambda x, dim=None, keep=False: function(x, list(range(x.dim())) if dim is None else dim, keep)


def attention(q, k, v, options):
    heads = [x.unflatten(-1, (-1, options["headDim"])).transpose(1, 2) for x in (q, k, v)]
    out = F.scaled_dot_product_attention(*heads, is_causal=options.get("causal", False), enable_gqa=True)
    return out.transpose(1, 2).flatten(2)


SAME_NAMES = "neg abs exp log sqrt rsqrt sin cos tanh sigmoid relu add sub mul div maximum minimum gt lt eq matmul"
OPS = {name: on_tensors(getattr(torch, name)) for name in SAME_NAMES.split()} | {
    "true": True,
    "Infinity": torch.inf,
    "logSigmoid": F.logsigmoid,
    "gelu": F.gelu,
    "silu": F.silu,
    "pow": torch.pow,
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "detach": torch.detach,
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(torch.amax),
    "softmax": lambda x, dim=-1: x.softmax(dim),
    "logSoftmax": lambda x, dim=-1: x.log_softmax(dim),
    "reshape": torch.reshape,
    "transpose": lambda x, a=-2, b=-1: x.transpose(a, b),
    "slice": lambda x, dim, start, end=None: x.movedim(dim, 0)[start:end].movedim(0, dim),
    "concat": torch.cat,
    "gather": torch.gather,
    "tensor": lambda ids, shape=(-1,): torch.tensor(ids).reshape(shape),
    "crossEntropy": F.cross_entropy,
    "logProbs": lambda x, ids: x.log_softmax(-1).gather(-1, ids[..., None])[..., 0],
    "mseLoss": F.mse_loss,
    "attention": attention,
}


def listed(x):
    return [float(f"{value:.9g}") for value in x.flatten().tolist()]


lines = []
for expression, *shapes in CASES:
    inputs = [values(seed, shape).requires_grad_() for seed, shape in enumerate(shapes, 1)]
    y = eval(expression, OPS | dict(zip("abc", inputs)))
    gradients = torch.autograd.grad(y, inputs, values(0, y.shape), materialize_grads=True)
    case = {"expression": expression, "shapes": shapes, "shape": list(y.shape), "y": listed(y)}
    lines.append(json.dumps(case | {"gradients": [listed(gradient) for gradient in gradients]}, separators=(",", ":")))
(Path(__file__).parents[2] / "fixtures/nn-ops.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
