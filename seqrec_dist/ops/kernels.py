"""Operators that are fast on every CPU. Elsewhere, and in a traced graph, they are PyTorch's own."""

import ctypes
import math
import platform
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# PyTorch gives fp32 products to MKL, which uses AVX-512 on Intel only. oneDNN uses it on AMD too, at twice the speed.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# oneDNN takes longer to call, and generates code for each new shape. Smaller products do not repay that.
_FEWEST_MULTIPLICATIONS = 2**20


def keep_freed_memory() -> None:
    """Left alone, glibc hands a step's temporaries back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 512 << 20)
        mallopt(mmap_threshold, 32 << 20)


def eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def _suits_onednn(a: Tensor, b: Tensor, fewest: int = _FEWEST_MULTIPLICATIONS) -> bool:
    return _ONEDNN and a.dtype is torch.float32 and eager_on_cpu(a) and a.numel() * b.shape[0] >= fewest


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


class _Linear(torch.autograd.Function):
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
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        slope = x.clamp(max=0).mul_(math.log2(math.e)).exp2_()
        ctx.save_for_backward(slope)
        return torch.sub(slope, 1).clamp_(min=x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]


def elu(x: Tensor) -> Tensor:
    """`F.elu`. On a CPU `exp2` is several times as fast as its `expm1`, and the gradient needs no second one."""
    return _Elu.apply(x) if eager_on_cpu(x) and x.dtype == torch.float32 else F.elu(x)


def put_rows(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """`table[index] = rows`, for contiguous matrices. NumPy copies whole rows, where torch copies each element."""
    if table.is_cpu:
        row = np.dtype((np.void, table.shape[1] * table.element_size()))
        table.numpy().view(row).put(index.numpy(), rows.numpy().view(row))
    else:
        table.index_copy_(0, index, rows)


def zero_table(rows: int, width: int, device: torch.device) -> Tensor:
    """NumPy asks Linux for huge pages, which makes reading scattered rows of a large table much cheaper."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty((rows, width), np.float32)).zero_()
    return torch.zeros(rows, width, device=device)
