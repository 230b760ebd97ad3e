"""Matrix products. The plain twins are `F.linear` and `@`; on a CPU with AVX-512, large fp32 ones go to oneDNN."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.ops.device import eager_on_cpu

# PyTorch gives fp32 products to MKL, which uses AVX-512 on Intel only. oneDNN uses it on AMD too, at twice the speed.
USE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# oneDNN takes longer to call, and generates code for each new shape. Smaller products do not repay that.
_FEWEST_MULTIPLICATIONS = 2**20


def _suits_onednn(a: Tensor, b: Tensor, fewest: int = _FEWEST_MULTIPLICATIONS) -> bool:
    return USE_ONEDNN and a.dtype is torch.float32 and eager_on_cpu(a) and a.numel() * b.shape[0] >= fewest


@contextmanager
def full_precision() -> Iterator[None]:
    """Makes fp32 products round as fp32, also if the program has allowed TF32 or bf16 in their place."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    lowered = [(each, each.fp32_precision) for each in backends if each.fp32_precision not in ("none", "ieee")]
    for backend, _ in lowered:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in lowered:
            backend.fp32_precision = precision


def inner(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b.T + bias`, outside autograd: [m, k] and [n, k] -> [m, n]."""
    if _suits_onednn(a, b):
        # With any other strides oneDNN falls back on a reference loop that is a thousand times as slow.
        b = b if b.T.is_contiguous() else b.contiguous()
        return torch.ops.mkldnn._linear_pointwise.default(a, b, bias, "none", [], "")
    return F.linear(a, b, bias)


def outer_sum(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`, outside autograd: [k, m] and [k, n] -> [m, n]."""
    if not _suits_onednn(a, b.T, _FEWEST_MULTIPLICATIONS * 4):
        return a.T @ b
    # oneDNN copies its first operand if that is transposed, so the narrower one goes first.
    return inner(a.T, b.T) if a.shape[1] <= b.shape[1] else inner(b.T, a.T).T


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return inner(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        return inner(gradient, weight.T), outer_sum(gradient, x), gradient.sum(0)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` for a matrix `x`."""
    if _suits_onednn(x, weight) and not torch.is_autocast_enabled("cpu"):
        return _OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """`nn.Linear` for a matrix."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
