"""Runs trials on Ray Tune, one worker each, and stops poor ones by asynchronous successive halving."""

import warnings
from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from seqrec_dist.core.imports import extend_search_path, search_path
from seqrec_dist.errors import UserError
from seqrec_dist.launch.ray_connection import connect, environment, restore_home
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.signals import interrupt_on_sigterm

# Trials keep their own files, and the caller shows their progress.
_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new reporter prints a banner even with verbose=0
}


class Runnable(Protocol):
    def run(self, report: Callable[[int, float], None]) -> None:
        """Calls `report` with an epoch and the best metric so far. That call ends a trial which is stopped."""


def search(
    trials: Sequence[Runnable], cluster: ClusterSettings, grace_epochs: int, ended: Callable[[int], None]
) -> None:
    """Runs the trials.

    Calls `ended` with the number of each trial that finishes or is stopped for being poor. Tune pickles it.
    """
    folders = search_path()
    with (
        connect(cluster.fewest_cpus),
        interrupt_on_sigterm(),
        environment(**_QUIET),
        TemporaryDirectory(prefix="seqrec-") as unused,
    ):
        import ray
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler

        def run(config: dict[str, int], trials: Sequence[Runnable]) -> None:
            import torch

            restore_home()
            extend_search_path(folders)
            torch.set_num_threads(cluster.threads or 1)
            trials[config["number"]].run(lambda epoch, best: tune.report({"epoch": epoch, "best": best}))

        class Watcher(tune.Callback):
            def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
                ended(trial.config["number"])

        gpus = ray.cluster_resources().get("GPU", 0)
        if cluster.device == "cuda" and not gpus:
            raise UserError("cluster.device=cuda, but Ray finds no GPU. Leave it out to search on the CPU.")
        resources = {"CPU": cluster.threads or 1, "GPU": float(gpus > 0 and cluster.device != "cpu")}
        halving = ASHAScheduler("epoch", "best", "max", 2**31, max(grace_epochs, 1), reduction_factor=2)
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(run, trials=trials), resources),
            param_space={"number": tune.grid_search(range(len(trials)))},
            tune_config=tune.TuneConfig(
                scheduler=halving if grace_epochs else None, max_concurrent_trials=cluster.workers, reuse_actors=True
            ),
            run_config=tune.RunConfig(
                storage_path=unused,
                verbose=0,
                callbacks=[Watcher()],
                failure_config=tune.FailureConfig(max_failures=cluster.max_restarts),
            ),
        )
        with warnings.catch_warnings(action="ignore"):
            errors = tuner.fit().errors
    if errors:
        raise UserError(
            f"{len(errors)} trials failed. The same command tries them again. The first cause:\n{errors[0]}"
        )
