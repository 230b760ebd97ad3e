"""The device of the accelerator tests: this machine's GPUs, or else the simulated one."""

import os
import subprocess
import sys
from dataclasses import dataclass

import torch

from seqrec_dist.ops.device import use_gpu

# Read on import, before the suite hides the GPUs from the tests that compare with the CPU bit for bit.
_VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")


def _show_gpus(environment, visible):
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    environment.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    return environment


@dataclass(frozen=True)
class Devices:
    """`gpus` counts the real ones, and `visible` is the user's CUDA_VISIBLE_DEVICES."""

    gpus: int
    visible: str | None

    @classmethod
    def find(cls):
        code = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
        count = subprocess.check_output([sys.executable, "-c", code], env=_show_gpus(dict(os.environ), _VISIBLE))
        return cls(int(count), _VISIBLE)

    @property
    def most_workers(self):
        """Two, unless there is just one real GPU, which NCCL does not let two workers share."""
        return 1 if self.gpus == 1 else 2

    def take(self, rank):
        """A worker's device. It is called in the worker's own process."""
        if self.gpus:
            _show_gpus(os.environ, self.visible)
            torch.backends.cudnn.allow_tf32 = False  # its RNNs would round fp32 to 10 bits
            return use_gpu(rank)
        from tests.accelerator import simulator  # importing it registers operators

        simulator.install()
        return use_gpu(0)

    def run_verb(self, *arguments):
        """Runs `seqrec ARGUMENTS` with the device visible."""
        module = [f"seqrec_dist.{arguments[0]}"] if self.gpus else ["tests.accelerator.simulator", arguments[0]]
        command = [sys.executable, "-m", *module, *arguments[1:], "cluster.workers=1"]
        environment = _show_gpus(dict(os.environ), self.visible)
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
