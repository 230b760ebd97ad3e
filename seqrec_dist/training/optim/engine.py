"""The dense blocks inside a DeepSpeed engine."""

import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.micro_batch import MicroBatch
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.ops.adam import StepDecision
from seqrec_dist.ops.device import deepspeed_environment
from seqrec_dist.training.optim.dense_adam import DenseAdam
from seqrec_dist.training.settings import TrainSettings

# The folder of a checkpoint that DeepSpeed writes.
TAG = "deepspeed"


def _import_deepspeed(device: torch.device) -> Any:
    """Imports DeepSpeed. It settles on its device as it is imported, so that waits until the worker knows its own."""
    os.environ.update(deepspeed_environment(device))
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed.c10d_logger")  # ZeRO's calls
    import deepspeed

    # Otherwise DeepSpeed probes the compilers at each start, and the first run on a CPU compiles this for a minute.
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})["deepspeed_shm_comm"] = False
    return deepspeed


def destroy_process_group() -> None:
    """Ends `torch.distributed`. If DeepSpeed has seen it, DeepSpeed does that, since it must forget its own groups."""
    comm = getattr(sys.modules.get("deepspeed"), "comm", None)
    (comm if comm and comm.is_initialized() else torch.distributed).destroy_process_group()


class Engine:
    """Trains an objective's dense weights, of which DeepSpeed sees fp32 values and a plain loss.

    DeepSpeed's own loss scaler and clipping cannot see the table's gradients, so `step` leaves both to the caller.
    """

    def __init__(self, objective: Objective, train: TrainSettings, group: Group) -> None:
        self._deepspeed = _import_deepspeed(group.device)
        self._group = group
        self._stage = train.zero_stage
        if not any(parameter.requires_grad for parameter in objective.parameters()):
            # The table alone learns. An engine needs a weight all the same, and ZeRO would need one that is used.
            objective.unused = torch.nn.Parameter(torch.zeros(1))
            self._stage = 0
        self._objective = objective.to(group.device).train()
        if train.compile:
            objective.use_compiled_graphs(group.device)
        saved = objective.model.state_dict().keys()
        self._buffer_names = [name for name, _ in objective.model.named_buffers() if name in saved]
        trained = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        self._adam = DenseAdam(trained, train.lr, (train.beta1, train.beta2), train.eps, train.weight_decay, fused=True)
        bucket = min(sum(p.numel() for p in objective.parameters()) + 1024, 50_000_000)  # the default takes 2 GB
        config = {
            "train_micro_batch_size_per_gpu": 1,  # only feeds DeepSpeed's own statistics
            "gradient_accumulation_steps": train.accumulation,
            "gradient_clipping": 0.0,
            "zero_optimization": {
                "stage": self._stage,
                "reduce_bucket_size": bucket,
                "sub_group_size": 2**62,  # one call of the optimizer per step
            },
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},
        }
        self._engine = self._deepspeed.initialize(model=objective, optimizer=self._adam, config=config)[0]
        self._engine.enable_backward_allreduce = self._stage > 0  # without ZeRO, `step` averages the gradients
        self._engine.zero_grad = self._adam.zero_grad  # its own walks all modules in each step

    def backward(self, weight: Tensor | float, rows: Tensor, batch: MicroBatch, shard: Tensor | None) -> Tensor:
        """Adds the gradients of `weight` times the batch's loss, and returns the loss."""
        loss: Tensor = self._engine(rows, batch, shard)
        self._engine.backward(loss * weight, scale_wrt_gas=False)
        if not self._engine.is_gradient_accumulation_boundary():
            self._engine.step()  # only counts the pass
        return loss.detach()

    def step(self, lr: float, decide_step: Callable[[Tensor], StepDecision] | None) -> StepDecision | None:
        """Updates the dense weights by the workers' mean gradient.

        `decide_step` says how, given this worker's share of the squared norm of that gradient.
        """
        if self._group.size > 1 and not self._stage:
            self._engine.allreduce_gradients()
        decisions: list[StepDecision | None] = []

        def plan_step(gradients: list[Tensor]) -> tuple[float, StepDecision | None]:
            decisions.append(None)
            if decide_step:
                square = torch.nn.utils.get_total_norm(gradients, foreach=True).square()
                decisions[0] = decide_step(square if self._stage else square / self._group.size)
            return lr, decisions[0]

        self._adam.plan_step = plan_step
        self._engine.step()
        # As under PyTorch's DDP, one worker's buffers become everyone's. The last worker is never without a lane.
        for name in self._buffer_names:
            self._group.broadcast(self._objective.model.get_buffer(name))
        if decisions:
            return decisions[0]
        # ZeRO skips the optimizer by itself, on every worker, when a dense gradient is not finite.
        one = torch.ones((), device=self._group.device)
        return StepDecision(one, overflow=one)

    def is_finite(self) -> bool:
        """Whether the dense weights are finite. ZeRO checks their gradients by itself."""
        return bool(self._stage or torch.nn.utils.get_total_norm(self._objective.parameters(), foreach=True).isfinite())

    def weights(self) -> dict[str, Tensor]:
        """The model's trained dense weights, whole. All workers call this together."""
        gather = self._deepspeed.utils.safe_get_full_fp32_param if self._stage == 3 else Tensor.detach
        return {name: gather(w) for name, w in self._objective.model.named_parameters() if w.requires_grad}

    def untrained_state(self) -> dict[str, Tensor]:
        """Copies of the buffers and frozen weights that a user's encoder may have. All workers call this together."""
        with self._untrained() as state:
            return {name: tensor.detach().clone() for name, tensor in state.items()}

    def load_untrained_state(self, saved: dict[str, Tensor]) -> None:
        """Restores an `untrained_state`, which DeepSpeed loses in part when it converts for other workers."""
        with self._untrained() as state:
            for name, tensor in state.items():
                tensor.copy_(saved[name])

    @contextmanager
    def _untrained(self) -> Iterator[dict[str, Tensor]]:
        model = self._objective.model
        frozen = {name: weight for name, weight in model.named_parameters() if not weight.requires_grad}
        with self._deepspeed.zero.GatheredParameters(list(frozen.values()), modifier_rank=0, enabled=self._stage == 3):
            yield frozen | {name: model.get_buffer(name) for name in self._buffer_names}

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
