"""How a run trains, and where it lives."""

from dataclasses import dataclass, field

from seqrec_dist.core.options import option
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.objectives.settings import LossSettings


@dataclass(frozen=True)
class RunSettings:
    dir: str | None = option(
        None,
        "Where the run lives (path or URI). Training again with the same one resumes it. "
        "Default: a folder in ~/seqrec_runs, named after the log and the settings that you give.",
        free=True,
    )
    seed: int = option(0, "Seeds the first weights, the order of users, the negatives and dropout.")


@dataclass(frozen=True)
class TrainSettings:
    epochs: int = option(80, "The most passes over the users.", at_least=1, free=True)
    max_steps: int | None = option(None, "Stop after this many steps in all.", at_least=1, free=True)
    patience: int = option(
        6, "Stop after this many epochs without a better validation metric; 0 never stops.", at_least=0, free=True
    )
    min_gain: float = option(
        0.0,
        "Also stop once train.patience epochs have raised the best validation metric by no more than this share of it.",
        at_least=0,
        free=True,
        by_log=True,
        before=0.0,
    )
    init_from: str | None = option(None, "A run whose model gives the first weights. Known items keep their rows.")
    old_until: str | None = option(
        None, "Targets up to this ISO date count as old. Default: none, or those that train.init_from's log covers."
    )
    old_weight: float = option(1.0, "The weight of an old target's gradient, where a newer one's is 1.", above=0)
    refit: bool = option(
        True,
        "After the test, go on to learn from all events, the held-out ones included, and serve that model.",
        free=True,
    )
    fit_trends: bool = option(
        True,
        "Favour the items that are trending at the log's end, by as much as helps on held-out events.",
        before=False,
    )
    fit_repeats: bool = option(
        True,
        "With a validation period, score a user's own latest items by how such items came back in it.",
        before=False,
    )
    id_dropout: float = option(
        0.1, "With a catalog, the share of a step's items that stand by their content alone.", at_least=0, below=1
    )
    batch_size: int = option(256, "Sequences per step, over all workers.", at_least=1, by_log=True)
    windows: bool = option(
        True,
        "Cut histories into windows of model.max_len targets, so that every event trains and not only the latest.",
    )
    accumulation: int = option(
        1, "Forward passes into which a worker splits its share of a step, to save memory.", at_least=1, free=True
    )
    lanes: int | None = option(
        None,
        "Streams of users that feed a step; workers beyond this number get none. Default: the batch size, up to 128.",
        at_least=1,
    )
    lr: float = option(2e-3, "Adam's learning rate.", above=0, by_log=True)
    table_lr_scale: float = option(3.0, "The item table's learning rate, as a multiple of train.lr.", above=0)
    warmup_steps: int = option(0, "Steps over which the learning rates rise from 0.", at_least=0)
    decay_epochs: int = option(
        0, "Epochs over which the learning rates fall, by a half cosine, to 2%; 0 keeps them level.", at_least=0
    )
    weight_decay: float = option(
        0.1, "AdamW's decay, of the dense weights and of every row alike.", at_least=0, by_log=True
    )
    average_epochs: float = option(
        4.0,
        "Validate and serve an average of the weights over about this many epochs; 0 is none.",
        at_least=0,
        by_log=True,
    )
    table_optimizer: str = option(
        "adam",
        "rowwise keeps no momentum and one second moment per row, for a third of the memory.",
        choices=("adam", "rowwise"),
    )
    beta1: float = option(0.9, "Adam's first-moment decay.", at_least=0, below=1)
    beta2: float = option(0.98, "Adam's second-moment decay.", at_least=0, below=1)
    eps: float = option(1e-8, "Adam's epsilon.", above=0)
    clip: float = option(0.0, "The largest norm of the dense and table gradients together; 0 is no limit.", at_least=0)
    precision: str = option(
        "auto",
        "auto is bf16 on a GPU that has it, and on such a CPU if the model is large enough to gain; else fp32. "
        "Weights and ranking stay in fp32.",
        choices=("auto", "fp32", "bf16", "fp16"),
        free=True,
    )
    compile: bool = option(
        False,
        "Run the model and loss as one graph of torch.compile, replayed as a CUDA graph on a GPU. "
        "Each batch shape compiles once.",
        free=True,
    )
    zero_stage: int = option(0, "DeepSpeed's ZeRO stage for the dense blocks.", choices=(0, 1, 2, 3))


@dataclass(frozen=True)
class CheckpointSettings:
    every_seconds: float | None = option(
        None,
        "Time between checkpoints. Default: 50 times what the last one took, from 10 seconds to 15 minutes.",
        above=0,
        free=True,
    )
    every_steps: int | None = option(None, "Also save at every multiple of this many steps.", at_least=1, free=True)
    keep: int = option(3, "How many checkpoints to keep.", at_least=2, free=True)


@dataclass(frozen=True)
class WorkerSettings:
    """The sections that a worker reads."""

    data: DataSettings = field(default_factory=DataSettings)
    run: RunSettings = field(default_factory=RunSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)

    @property
    def import_paths(self) -> dict[str, str]:
        """The user's own encoder and loss, if any, by the key that names each."""
        parts: dict[str, ModelSettings | LossSettings] = {"model.name": self.model, "loss.name": self.loss}
        return {key: part.name for key, part in parts.items() if part.is_custom}
