"""The dense blocks inside a DeepSpeed engine."""

import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.ops.compiling import compile_step
from seqrec_dist.ops.packing import MicroBatch
from seqrec_dist.tables.optimizers import StepDecision
from seqrec_dist.training.optim.dense_adam import DenseAdam
from seqrec_dist.training.settings import TrainSettings

# The folder of a checkpoint that DeepSpeed writes.
TAG = "deepspeed"


def _import_deepspeed(device: torch.device) -> Any:
    """DeepSpeed settles on its device when it is first imported, so it waits until the worker knows its own."""
    os.environ.update(DS_ACCELERATOR=device.type, LOCAL_RANK=str(device.index or 0))
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed.c10d_logger")  # ZeRO's calls
    import deepspeed

    # Otherwise DeepSpeed probes the compilers at each start, and the first run on a CPU compiles this for a minute.
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})["deepspeed_shm_comm"] = False
    return deepspeed


class Engine:
    """DeepSpeed sees fp32 weights and a plain loss. Its own loss scaler and clipping cannot see the table's
    gradients, so `step` hands both decisions to the caller.
    """

    def __init__(self, objective: Objective, train: TrainSettings, group: Group) -> None:
        self._deepspeed = _import_deepspeed(group.device)
        self._group, self._stage = group, train.zero_stage
        self._objective = objective.to(group.device).train()
        if train.compile:
            compile_step(objective, group.device)
        self._adam = DenseAdam(
            objective.parameters(), train.lr, (train.beta1, train.beta2), train.eps, train.weight_decay, fused=True
        )
        bucket = min(sum(p.numel() for p in objective.parameters()) + 1024, 50_000_000)  # the default takes 2 GB
        config = {
            "train_micro_batch_size_per_gpu": 1,  # only feeds DeepSpeed's own statistics
            "gradient_accumulation_steps": train.accumulation,
            "gradient_clipping": 0.0,
            "zero_optimization": {
                "stage": train.zero_stage,
                "reduce_bucket_size": bucket,
                "sub_group_size": 2**62,  # one call of the optimizer per step
            },
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},
        }
        self._engine = self._deepspeed.initialize(model=objective, optimizer=self._adam, config=config)[0]
        self._engine.enable_backward_allreduce = group.size > 1 or train.zero_stage > 0
        self._engine.zero_grad = self._adam.zero_grad  # its own walks all modules in each step

    def backward(self, weight: Tensor | float, rows: Tensor, part: MicroBatch, shard: Tensor | None) -> Tensor:
        """Adds the gradients of `weight` times the part's loss, and returns the loss. Dense ones are averaged."""
        loss: Tensor = self._engine(rows, part, shard)
        self._engine.backward(loss * weight, scale_wrt_gas=False)
        if not self._engine.is_gradient_accumulation_boundary():
            self._engine.step()  # only counts the pass
        return loss.detach()

    def step(self, lr: float, decide_step: Callable[[Tensor], StepDecision] | None) -> StepDecision | None:
        """Updates the dense weights as `decide_step` rules, given this worker's part of their squared gradient norm."""
        decisions: list[StepDecision | None] = []

        def ruling(gradients: list[Tensor]) -> tuple[float, StepDecision | None]:
            decisions.append(None)
            if decide_step:
                square = torch.nn.utils.get_total_norm(gradients, foreach=True).square()
                decisions[0] = decide_step(square if self._stage else square / self._group.size)
            return lr, decisions[0]

        self._adam.ruling = ruling
        self._engine.step()
        if decisions:
            return decisions[0]
        # ZeRO skips the optimizer by itself, on every worker, when a dense gradient is not finite.
        one = torch.ones((), device=self._group.device)
        return StepDecision(one, overflow=one)

    def is_finite(self) -> bool:
        """Whether the dense weights are. ZeRO checks their gradients by itself."""
        return bool(self._stage or torch.nn.utils.get_total_norm(self._objective.parameters(), foreach=True).isfinite())

    def weights(self) -> dict[str, Tensor]:
        """The model's whole dense weights. All workers call this together."""
        gather = self._deepspeed.utils.safe_get_full_fp32_param if self._stage == 3 else Tensor.detach
        return {name: gather(parameter) for name, parameter in self._objective.model.named_parameters()}

    def save(self, folder: Path) -> None:
        (folder / TAG).mkdir(parents=True, exist_ok=True)
        self._engine.save_checkpoint(str(folder), TAG, save_latest=False)

    def load(self, folder: Path, workers: int, scratch: Path) -> None:
        """Loads what `workers` workers saved. ZeRO partitions for another number are converted in `scratch`."""
        if self._stage and workers != self._group.size:
            convert = [sys.executable, "-m", "deepspeed.checkpoint.ds_to_universal"]
            convert += ["--input_folder", str(folder / TAG), "--output_folder", str(scratch / "universal" / TAG)]
            convert += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
            done = subprocess.run(convert, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"DeepSpeed could not convert {folder}:\n{done.stderr}")
            folder = scratch / "universal"
            self._engine.load_universal_checkpoint = lambda: True
        if self._engine.load_checkpoint(str(folder), TAG)[0] is None:
            raise RuntimeError(f"DeepSpeed found no checkpoint in {folder}.")

    def close(self) -> None:
        self._engine.destroy()
