"""All that depends on the kind of device: how to reach it, what it is good at, and the sizes of work that suit it."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch
from torch import Tensor

# Torch's name for the kind of device that `cluster.device=cuda` means. The tests put a simulated one here.
GPU = "cuda"
# From this many multiplications per target on, a CPU gains more from bf16 than the conversions cost.
_WORTH_BF16 = 2**18
# Outside training, fewer rows than this do not repay loading a kernel.
_FEWEST_ROWS = 2048


@dataclass(frozen=True)
class WorkSizes:
    """How much is done at a time: what a CPU's cache holds, or what fills a GPU."""

    # Whether a batch's rows all have one length, for few kernels and few shapes. Else short sequences get short rows.
    uniform_rows: bool
    # The scores in a chunk of a loss.
    loss_scores: int
    # The events in one pass of the encoder, when ranking.
    encoded_events: int
    # The items whose keys are ranked at a time, and the queries in a tile of their scores.
    ranked_items: int
    ranked_queries: int
    # Pairs of a query and an item that are scored one by one.
    pairs: int


CPU_SIZES = WorkSizes(False, 2**19, 2**12, 32768, 128, 2**11)
GPU_SIZES = WorkSizes(True, 2**27, 2**17, 65536, 2048, 2**20)


def work_sizes(device: torch.device) -> WorkSizes:
    return CPU_SIZES if device.type == "cpu" else GPU_SIZES


def gpu_count() -> int:
    return int(torch.get_device_module(GPU).device_count())


def use_gpu(index: int) -> torch.device:
    """Makes this GPU the process's current one, as NCCL needs, and returns it."""
    device = torch.device(GPU, index)
    torch.get_device_module(GPU).set_device(device)
    return device


def memory_bytes(device: torch.device) -> int:
    """All of the device's memory, used or not."""
    if device.type == "cpu":
        return int(psutil.virtual_memory().total + psutil.swap_memory().total)
    return int(torch.get_device_module(GPU).get_device_properties(device).total_memory)


def deepspeed_environment(device: torch.device) -> dict[str, str]:
    """The variables from which DeepSpeed learns its device."""
    return {"DS_ACCELERATOR": "cpu" if device.type == "cpu" else "cuda", "LOCAL_RANK": str(device.index or 0)}


def seed_generator(device: torch.device, seed: int) -> None:
    """Seeds torch's random numbers on this device alone."""
    (torch.default_generator if device.type == "cpu" else torch.get_device_module(GPU)).manual_seed(seed)


def generators_kept(device: torch.device) -> AbstractContextManager[Any]:
    """Puts torch's random numbers, on the CPU and on this device, back as they were."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=GPU)


def gains_from_bf16(device: torch.device, multiplications: int) -> bool:
    """Whether a step with this many multiplications per target is faster in bf16."""
    if device.type == "cpu":
        return multiplications >= _WORTH_BF16 and torch.cpu._is_avx512_bf16_supported()
    return bool(torch.get_device_module(GPU).is_bf16_supported(including_emulation=False))


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def has_idle_host(device: torch.device) -> bool:
    """Whether a second thread can work beside a step. On one or two CPU threads they would only slow each other."""
    return device.type != "cpu" or torch.get_num_threads() > 2


def has_kernels(device: torch.device) -> bool:
    """Whether the fused loops of `ops.kernels` run on this device."""
    return device.type == "cpu"


def eager_on_cpu(x: Tensor) -> bool:
    """Whether an operator's form for the CPU applies. A traced graph takes the plain one."""
    return x.is_cpu and not torch.compiler.is_compiling()


def repays_a_kernel(x: Tensor) -> bool:
    """Whether a layer with this input should run as a fused kernel. A single request for a list never waits for one."""
    return eager_on_cpu(x) and (torch.is_grad_enabled() or len(x) >= _FEWEST_ROWS)


def keep_freed_memory() -> None:
    """Left alone, glibc hands a step's temporaries back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 512 << 20)
        mallopt(mmap_threshold, 32 << 20)


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy in memory from which `device` can copy while the host goes on."""
    return tensor if device.type == "cpu" else tensor.pin_memory()


@dataclass(frozen=True)
class Tensors:
    """A group of tensors that moves to a device as one."""

    def pinned(self, device: torch.device) -> Self:
        """A copy in memory from which `device` can copy while the host goes on."""
        return self if device.type == "cpu" else self._mapped(Tensor.pin_memory)

    def to(self, device: torch.device) -> Self:
        return self if device.type == "cpu" else self._mapped(lambda tensor: tensor.to(device, non_blocking=True))

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        def mapped(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: mapped(inner) for name, inner in value.items()}
            return (
                value._mapped(change)
                if isinstance(value, Tensors)
                else change(value)
                if isinstance(value, Tensor)
                else value
            )

        return type(self)(**mapped(vars(self)))
