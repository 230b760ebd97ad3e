"""The GPU's path, against the CPU's. `pytest -m accelerator` runs all of it, on a real GPU where there is one."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from seqrec_dist.core.ragged import Ragged
from seqrec_dist.errors import Stopped
from seqrec_dist.evaluate import evaluate
from seqrec_dist.launch import launcher
from seqrec_dist.models.settings import MODELS
from seqrec_dist.objectives.settings import LOSSES
from seqrec_dist.ranking.ranks import full_ranks
from seqrec_dist.ranking.top_k import top_k
from seqrec_dist.recommend import recommend
from seqrec_dist.tables.sharded import initialise
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.step import Learner
from tests.accelerator.devices import Devices
from tests.shops import boutique, shop_log
from tests.support import LIKE_SGD, TINY, Workers, assert_same_run, history_of, metrics_of, prepared, resolved

pytestmark = pytest.mark.accelerator

ALL_MODELS, ALL_LOSSES = [*MODELS, "tests.custom:Awkward"], [*LOSSES, "tests.custom:hinge"]
# Every pair runs. Those on a diagonal, which has each model and each loss, also run in the quick suite.
PAIRS = [
    pytest.param(model, loss, marks=[] if column % len(ALL_MODELS) == row else pytest.mark.slow)
    for row, model in enumerate(ALL_MODELS)
    for column, loss in enumerate(ALL_LOSSES)
]
EXACT = (*TINY, *LIKE_SGD, "train.precision=fp32", "train.weight_decay=0.1", "train.average_epochs=1")
ROUNDING = 1e-4


@pytest.fixture(scope="module")
def devices(private_machine):
    return Devices.find()


@pytest.fixture(scope="module")
def on_device(devices):
    with closing(Workers(devices.take)) as pools:
        yield pools


@pytest.fixture(scope="module")
def dataset(small_log):
    return prepared(small_log)


@pytest.fixture
def assert_trains_as_the_cpu(workers, on_device, devices, dataset, tmp_path):
    """Starts a run on two workers, and resumes it on one. With one real GPU, the two are on the CPU."""

    def check(*arguments):
        arguments = (f"data.path={dataset.folder}", *EXACT, *arguments)
        workers.train(1, tmp_path / "cpu", *arguments)
        with pytest.raises(Stopped):
            (on_device if devices.most_workers == 2 else workers).train(2, tmp_path / "run", *arguments, stop_at=3)
        notes = on_device.train(1, tmp_path / "run", *arguments)
        assert "Resumed at step 3" in notes
        assert f"({'cuda' if devices.gpus else 'sim'}, fp32" in notes
        assert_same_run(tmp_path / "run", tmp_path / "cpu", ROUNDING)

    return check


@pytest.mark.parametrize(("model", "loss"), PAIRS)
def test_it_trains_resumes_evaluates_and_recommends_as_the_cpu_does(
    assert_trains_as_the_cpu, on_device, devices, tmp_path, monkeypatch, model, loss
):
    assert_trains_as_the_cpu(f"model.name={model}", f"loss.name={loss}")
    run, expected = (f"run.dir={tmp_path / 'run'}", "trust_code=true"), metrics_of(tmp_path / "cpu")
    recommend(*run, f"out={tmp_path / 'from-cpu'}")
    monkeypatch.setattr(launcher, "launch", on_device.launch(devices.most_workers))
    recommend(*run, f"out={tmp_path / 'from-device'}")
    got, wanted = (pd.read_parquet(tmp_path / name) for name in ("from-device", "from-cpu"))
    torch.testing.assert_close(got.score.tolist(), wanted.score.tolist(), atol=1e-3, rtol=0)
    # Rounding may swap two items whose scores are nearly equal.
    assert (got.item_id == wanted.item_id).mean() > 0.99
    for metrics in (metrics_of(tmp_path / "run"), evaluate(*run)):
        for protocol, values in expected["test"].items():
            assert metrics["test"][protocol] == pytest.approx(values, abs=1.5 / values["users"])
        assert metrics["baselines"] == expected["baselines"]


@pytest.mark.parametrize(
    "extra",
    [
        "model.heads=2 model.tied=false train.clip=0.5 train.accumulation=2 loss.negatives=8 loss.sampling=mixed",
        "model.name=tests.custom:Recurrent model.options.depth=2",
        pytest.param("model.name=tests.custom:Recurrent model.options.kind=GRU", marks=pytest.mark.slow),
        "train.table_optimizer=rowwise model.layers=0 model.temperature=0",
        *(pytest.param(f"train.zero_stage={stage} train.clip=0.5", marks=pytest.mark.slow) for stage in (1, 2, 3)),
    ],
)
def test_other_settings_train_and_resume_as_on_the_cpu(assert_trains_as_the_cpu, extra):
    assert_trains_as_the_cpu(*extra.split())


@pytest.mark.parametrize("model", ALL_MODELS)
@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.slow)])
def test_mixed_precision_keeps_close_to_fp32(workers, on_device, dataset, tmp_path, model, precision):
    arguments = [f"data.path={dataset.folder}", *EXACT, f"model.name={model}", "train.epochs=1", "train.lr=0.02"]
    workers.train(1, tmp_path / "cpu", *arguments)
    on_device.train(1, tmp_path / "run", *arguments, f"train.precision={precision}")
    (got,), (expected,) = history_of(tmp_path / "run"), history_of(tmp_path / "cpu")
    assert 0 < abs(got["loss"] / expected["loss"] - 1) < 0.03


def test_events_columns_and_an_adjustment_work_as_on_the_cpu(workers, on_device, devices, tmp_path):
    shop_log(users=400).to_csv(tmp_path / "log.csv", index=False)
    arguments = [f"data.path={tmp_path / 'log.csv'}", *EXACT, "data.event_features=[device,price]", "train.lr=0.01"]
    arguments += ["data.split=time", "data.valid_cut=-14d", "data.cut=-7d", "data.targets=purchase", "eval.targets=all"]
    workers.train(1, tmp_path / "cpu", *arguments, "model.time_gaps=true")
    on_device.train(devices.most_workers, tmp_path / "run", *arguments, "model.time_gaps=true")
    assert_same_run(tmp_path / "run", tmp_path / "cpu", ROUNDING)
    got, expected = (metrics_of(tmp_path / name) for name in ("run", "cpu"))
    assert got["test"]["full"] == pytest.approx(expected["test"]["full"], abs=0.02)
    assert got["valid"]["full"]["mrr"] > 1.5 * history_of(tmp_path / "run")[0]["valid"]["full"]["mrr"]


def test_a_catalog_trains_and_ranks_as_on_the_cpu(workers, on_device, tmp_path):
    for name, frame in zip(("log", "items"), boutique(users=120), strict=True):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = [f"data.path={tmp_path / 'log.csv'}", f"data.items={tmp_path / 'items.csv'}", *EXACT, "train.lr=0.01"]
    workers.train(1, tmp_path / "cpu", *arguments)
    on_device.train(1, tmp_path / "run", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "cpu", ROUNDING)
    got, expected = (metrics_of(tmp_path / name)["test"]["full"] for name in ("run", "cpu"))
    assert got == pytest.approx(expected, abs=0.02)
    assert got["hr@10"] > 0.4


def test_a_warm_start_takes_the_earlier_rows(assert_trains_as_the_cpu, workers, small_log, tmp_path):
    workers.train(1, tmp_path / "earlier", f"data.path={small_log}", *EXACT)
    assert_trains_as_the_cpu(f"train.init_from={tmp_path / 'earlier'}")


def steps_without_waiting(group, dataset, arguments):
    """Runs steps while any wait for the device is an error. Returns whether their losses are finite."""
    settings, gpu = resolved(dataset.manifest, *arguments), torch.get_device_module(group.device)
    batches = Batches(dataset, settings, group)
    learner = Learner(settings, dataset.manifest.items, batches.steps_per_epoch, group)
    initialise(learner.table, 0)
    first, *others = batches.between(0, 5)
    learner.step(first, 0)  # it sets up the optimizer and the communicators
    with closing(learner.engine):
        gpu.set_sync_debug_mode("error")
        try:
            losses = [learner.step(batch, step) for step, batch in enumerate(others, 1)]
            with pytest.raises(RuntimeError, match="synchronizing"):
                float(losses[-1])
        finally:
            gpu.set_sync_debug_mode("default")
    return bool(torch.stack(losses).isfinite().all())


@pytest.mark.parametrize(("model", "loss"), PAIRS)
def test_the_host_never_waits_in_a_step(on_device, devices, dataset, model, loss):
    arguments = [*TINY, f"model.name={model}", f"loss.name={loss}", "model.dropout=0.2"]
    assert on_device.run(1, steps_without_waiting, dataset, arguments) == [True]
    arguments += ["train.precision=fp16", "train.clip=1", "train.accumulation=2"]
    assert all(on_device.run(devices.most_workers, steps_without_waiting, dataset, arguments))


def ranks_among_equals(group):
    """Targets' ranks among 300 items with one key, and their best score's error, while TF32 and bf16 are allowed."""
    generator = torch.Generator().manual_seed(0)
    queries, key = torch.randn(256, 64, generator=generator), torch.randn(1, 64, generator=generator)
    keys, targets = key.repeat(300, 1).to(group.device), np.arange(256)
    scorer = SimpleNamespace(group=group, num_items=300, owned=range(300), keys=keys.__getitem__)
    own = Ragged(targets, np.arange(257))
    torch.set_float32_matmul_precision("medium")
    try:
        ranks = full_ranks(scorer, queries.to(group.device), targets, own)
        _, best = top_k(scorer, queries.to(group.device), 1, own)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    return set(ranks.tolist()), float(abs(best - (queries.double() @ key.double().T).numpy()).max())


def test_ranking_stays_exact_where_the_program_allows_rougher_products(workers, on_device):
    for pools in (workers, on_device):
        ((ranks, error),) = pools.run(1, ranks_among_equals)
        assert ranks == {300}
        assert error < 1e-4


def mistakes(group):
    """The messages with which the device refuses what the tests above rely on it to refuse."""
    here, there, messages = torch.ones(2, 2), torch.ones(2, 2, device=group.device), []
    for mistake in (lambda: here + there, lambda: there @ here, there.numpy, lambda: dist.all_reduce(here)):
        with pytest.raises((RuntimeError, TypeError)) as refusal:
            mistake()
        messages.append(str(refusal.value))
    return messages


def test_the_device_refuses_host_tensors(on_device):
    ((added, multiplied, converted, reduced),) = on_device.run(1, mistakes)
    assert "same device" in added
    assert "same device" in multiplied
    assert "numpy" in converted
    assert "No backend type associated with device type cpu" in reduced


@pytest.mark.slow
def test_the_command_takes_the_device_by_itself_and_learns(devices, tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    done = devices.run_verb("train", f"run.dir={tmp_path}", "train.epochs=4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"({'cuda' if devices.gpus else 'sim'}, " in done.stdout
    metrics = metrics_of(tmp_path)
    assert metrics["test"]["full"]["ndcg@10"] > 10 * metrics["baselines"]["popularity"]["full"]["ndcg@10"]
