"""How many workers there are, and how patiently they are kept going."""

from dataclasses import dataclass

from seqrec_dist.core.options import option


@dataclass(frozen=True)
class ClusterSettings:
    workers: int | None = option(
        None, "Number of DeepSpeed workers. Default: one per GPU, else one.", at_least=1, free=True
    )
    min_workers: int | None = option(
        None, "The fewest workers to carry on with when nodes are gone. Default: all.", at_least=1, free=True
    )
    threads: int | None = option(None, "CPU threads per worker. Default: the cores shared out.", at_least=1, free=True)
    device: str = option("auto", "auto is cuda if there is a GPU.", choices=("auto", "cpu", "cuda"), free=True)
    max_restarts: int = option(
        3, "How often failed workers are restarted in a row without getting any further.", at_least=0, free=True
    )
    wait_seconds: float = option(
        60.0,
        "How long to wait for a cluster that lacks resources, or for word from the leading worker.",
        above=0,
        free=True,
    )
    timeout_seconds: float = option(
        600.0, "How long a worker waits for a silent peer before all are restarted.", above=0, free=True
    )

    @property
    def fewest_cpus(self) -> int:
        return (self.workers or 1) * (self.threads or 1)
