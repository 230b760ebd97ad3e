"""A run's model is whole at every moment, and one that is damaged is never served."""

import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch

import seqrec_dist
from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core.storage import Location
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.recommend import recommend
from seqrec_dist.train import train
from seqrec_dist.training import finishing
from tests.support import TINY, assert_same_run, command, flip_a_bit, served_scores, unpacked

# Without validation targets the last weights become the model, so every further epoch gives another.
UNSPLIT = (*TINY, "data.split=none")


@pytest.fixture(params=["new", "version 1"])
def run(request, small_log, tmp_path):
    """A run, and the arguments that continue it to another model."""
    if request.param == "new":
        train(f"data.path={small_log}", f"run.dir={tmp_path / 'run'}", *UNSPLIT)
        return tmp_path / "run", [f"run.dir={tmp_path / 'run'}", "train.epochs=3"]
    folder = unpacked("version-1", tmp_path) / "sasrec"
    return folder, [f"run.dir={folder}", f"data.path={tmp_path / 'dataset'}", "train.epochs=30", "train.patience=0"]


def test_a_kill_after_any_write_of_a_model_leaves_one_whole_and_the_next_start_ends_alike(run, tmp_path, monkeypatch):
    folder, further = run
    states, earlier = [], served_scores(folder)

    def with_snapshot(change):
        def changed(place, *arguments):
            change(place, *arguments)
            if str(folder / "model") in f"{place}{arguments[:1]}":
                states.append(shutil.copytree(folder / "model", tmp_path / f"state-{len(states)}"))

        return changed

    with monkeypatch.context() as patch:
        for name in ("write", "copy_to", "remove"):
            patch.setattr(Location, name, with_snapshot(getattr(Location, name)))
        train(*further)
    later, names = served_scores(folder), {file.name for file in (folder / "model").iterdir()}
    served = [served_scores(state) for state in states]
    assert earlier != later
    assert served == [earlier] * served.count(earlier) + [later] * served.count(later)
    assert min(served.count(earlier), served.count(later)) >= 3

    shutil.rmtree(folder / "model")
    (folder / "metrics.json").unlink()
    shutil.copytree(states[served.index(later)], folder / "model")
    train(*further)
    assert (served_scores(folder), {file.name for file in (folder / "model").iterdir()}) == (later, names)
    assert "dense.safetensors" in names


@pytest.mark.parametrize(
    "use", ["load", *(pytest.param(use, marks=pytest.mark.slow) for use in ("recommend", "export"))]
)
def test_a_reader_whose_model_is_replaced_half_way_gets_the_new_one(run, tmp_path, monkeypatch, use):
    folder, further = run
    read, replaced = SavedModel.read, []

    def read_late(saved, name):
        if name.startswith("table") and not replaced:
            replaced.append(name)
            with torch.enable_grad():
                train(*further)
        return read(saved, name)

    def result():
        if use == "load":
            return served_scores(folder)
        if use == "export":
            export(f"run.dir={folder}", f"out={tmp_path / 'export'}")
            return (tmp_path / "export/item_vectors.npy").read_bytes()
        recommend(*further[:-2] or further[:1], f"out={tmp_path / 'lists.csv'}")
        return (tmp_path / "lists.csv").read_text()

    monkeypatch.setattr(SavedModel, "read", read_late)
    assert result() == result()
    assert replaced


@pytest.mark.parametrize("pattern", ["dense.safetensors", "table-*"])
def test_weights_with_one_wrong_bit_are_refused_and_the_advice_brings_them_back(trained, tmp_path, pattern):
    run = shutil.copytree(trained / "sasrec", tmp_path / "run")
    (file,) = (run / "model").glob(pattern)
    flip_a_bit(file)
    for use in (
        lambda: seqrec_dist.load(run),
        lambda: evaluate(f"run.dir={run}"),
        lambda: recommend(f"run.dir={run}", f"out={tmp_path / 'lists'}"),
        lambda: export(f"run.dir={run}", f"out={tmp_path / 'export'}"),
        lambda: seqrec_dist.fit(trained / "log.csv", init_from=run, dir=tmp_path / "warm"),
    ):
        with pytest.raises(UserError, match=f"{file.name} is damaged"):
            use()
    shutil.rmtree(run / "model")
    train(f"run.dir={run}")
    assert_same_run(run, trained / "sasrec")


@pytest.mark.slow
def test_files_of_another_number_of_workers_do_not_stay_beside_the_model(workers, small_log, tmp_path):
    workers.train(2, tmp_path, f"data.path={small_log}", *UNSPLIT)
    workers.train(3, tmp_path, "train.epochs=3")
    assert len(list(tmp_path.glob("model/**/table-*"))) == 3


@pytest.mark.parametrize("during", ["replace_model", "assess"])
def test_sigterm_after_the_last_step_stops_the_run_with_its_model_saved(small_log, tmp_path, monkeypatch, during):
    whole, original = (
        train(f"data.path={small_log}", f"run.dir={tmp_path / 'whole'}", *TINY),
        getattr(finishing, during),
    )

    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        patch.setattr(finishing, during, signalled)
        train(f"data.path={small_log}", f"run.dir={tmp_path / 'run'}", *TINY)
    assert served_scores(tmp_path / "run") == served_scores(whole)
    assert (tmp_path / "run/metrics.json").exists() == (during == "assess")
    assert train(f"run.dir={tmp_path / 'run'}").metrics == whole.metrics


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_reader_never_fails_while_its_run_is_continued_killed_and_resumed_20_times(trained, tmp_path):
    run, chance, done, served = tmp_path / "run", random.Random(0), Event(), []
    arguments = [f"data.path={trained / 'log.csv'}", *TINY, "train.patience=0", "train.refit=true", "cluster.threads=1"]
    train(*arguments, f"run.dir={run}")

    def read():
        while not done.wait(0.02):
            served.append(tuple(served_scores(run)))

    def written(pattern):
        return {(file, file.stat().st_mtime_ns) for file in run.glob(pattern)}

    with ThreadPoolExecutor(1) as thread:
        reader, killed = thread.submit(read), 0
        try:
            for epochs in range(3, 23):
                further = [f"run.dir={run}", f"train.epochs={epochs}", "cluster.threads=1"]
                # The kill comes around the saving of the model or that of its refit.
                pattern = chance.choice(["model", "model", "refit-*"])
                before = written(pattern)
                with subprocess.Popen(command(*further), stdout=subprocess.DEVNULL) as process:
                    while process.poll() is None and written(pattern) == before:
                        time.sleep(0.001)
                    time.sleep(chance.uniform(0, 0.02 if pattern == "model" else 0.5))
                    process.kill()
                killed += process.returncode == -signal.SIGKILL
                served_scores(run)
                train(*further)
        finally:
            done.set()
        reader.result()
    print(f"{len(served)} loads of {len(set(served))} models, through {killed} kills")
    assert killed >= 10
    assert len(set(served)) >= 10
    whole = train(*arguments, f"run.dir={tmp_path / 'whole'}", "train.epochs=22")
    assert served_scores(run) == served_scores(whole)
