"""A simulated GPU, named "sim", for machines without one. It needs only a CPU build of torch, and no compiler.

A sim tensor is a PrivateUse1 tensor whose storage points into the memory of a CPU tensor. Every operator has a Python
kernel that checks devices as CUDA does, and then runs the CPU's kernel on that memory.

It shows tensors on the wrong device, operators that CUDA lacks, waits of the host, CUDA's autocast rules and what NCCL
refuses. It cannot show races between streams, CUDA graphs, the fused kernels' own limits, NCCL itself, or time.
"""

import sys

from seqrec_dist.ops import device
from tests.accelerator.simulator import autocast, collectives, kernels, runtime


def install():
    """Makes it this process's GPU, for good. DeepSpeed keeps the first device that it sees, so this comes before it."""
    assert "deepspeed" not in sys.modules
    runtime.register()
    kernels.register()
    autocast.register()
    collectives.register()
    device.GPU = "sim"
