import math
from contextlib import closing

import numpy as np
import pytest
import torch

from seqrec_dist.errors import UserError
from seqrec_dist.train import train
from seqrec_dist.training.batches import Batches
from tests.support import (
    LIKE_SGD,
    TINY,
    assert_same_run,
    history_of,
    metrics_of,
    prepared,
    resolved,
    weights_of,
    write_log,
)


@pytest.mark.parametrize("extra", ["loss.name=bce", "model.name=dt4sr train.zero_stage=3 train.lanes=5"])
def test_one_two_and_three_workers_compute_the_same_run(workers, small_log, tmp_path, extra):
    for size in (1, 2, 3):
        workers.train(size, tmp_path / str(size), f"data.path={small_log}", *TINY, *LIKE_SGD, *extra.split())
    for size in (2, 3):
        assert_same_run(tmp_path / str(size), tmp_path / "1", tolerance=1e-5)
        assert metrics_of(tmp_path / str(size)) == metrics_of(tmp_path / "1")


@pytest.mark.parametrize(
    "extra", ["loss.name=bpr loss.negatives=20 train.zero_stage=3", "model.name=dt4sr", "loss.hard_negatives=1000000"]
)
def test_fewer_users_and_items_than_workers_or_negatives_neither_hang_nor_give_nan(workers, tmp_path, extra):
    log = write_log(tmp_path / "log.csv", [[0, 1, 0, 1, 0], [1]])
    for size in (1, 3):
        workers.train(size, tmp_path / str(size), f"data.path={log}", *TINY, *LIKE_SGD, *extra.split())
    assert_same_run(tmp_path / "3", tmp_path / "1", tolerance=1e-5)
    assert metrics_of(tmp_path / "3")["test"]["sampled100"]["users"] == 1


def test_users_with_one_or_two_events_only_train(workers, tmp_path):
    log = write_log(tmp_path / "log.csv", [[0], [1, 2], [2, 3], [4]])
    workers.train(2, tmp_path / "run", f"data.path={log}", *TINY)
    assert [(record["targets"], math.isfinite(record["loss"])) for record in history_of(tmp_path / "run")] == [
        (2, True)
    ] * 2
    assert metrics_of(tmp_path / "run")["test"] == {}
    assert all(weight.isfinite().all() for weight in weights_of(tmp_path / "run").values())


@pytest.mark.parametrize("loss", ["bce", "sampled_softmax"])
def test_no_held_out_event_reaches_training_and_no_test_event_reaches_validation(workers, tmp_path, loss):
    random = np.random.default_rng(0)
    training = [random.choice(30, random.integers(2, 9), replace=False).tolist() for _ in range(60)]
    logs = {"base": (0, 1), "other_test": (0, 2), "other_both": (3, 4)}
    for name, seeds in logs.items():
        held_out = np.stack([np.random.default_rng(seed).integers(0, 30, 60) for seed in seeds], axis=1).tolist()
        log = write_log(tmp_path / f"{name}.csv", [a + b for a, b in zip(training, held_out, strict=True)])
        workers.train(1, tmp_path / name, f"data.path={log}", *TINY, f"loss.name={loss}", "train.epochs=1")
    assert_same_run(tmp_path / "other_both", tmp_path / "base")
    base, other = metrics_of(tmp_path / "base"), metrics_of(tmp_path / "other_test")
    assert base["valid"] == other["valid"]
    assert base["test"] != other["test"]


def test_early_stopping_tests_the_best_epochs_weights(workers, small_log, tmp_path):
    arguments = [f"data.path={small_log}", *TINY, "train.lr=0.05", "train.patience=3"]
    workers.train(2, tmp_path / "run", *arguments, "train.epochs=100")
    history = history_of(tmp_path / "run")
    best = max(history, key=lambda record: record["valid"]["full"]["ndcg@10"])
    assert len(history) == best["epoch"] + 3
    assert metrics_of(tmp_path / "run")["valid"]["full"] == best["valid"]["full"]
    workers.train(2, tmp_path / "cut", *arguments, f"train.epochs={best['epoch']}")
    torch.testing.assert_close(weights_of(tmp_path / "run"), weights_of(tmp_path / "cut"), rtol=0, atol=0)


def test_a_small_gain_stops_training_and_a_lower_bar_continues_it(trained, tmp_path):
    arguments = [f"data.path={trained / 'log.csv'}", f"run.dir={tmp_path}", *TINY, "train.batch_size=128"]
    arguments += ["train.lr=0.02", "train.epochs=100", "train.patience=4", "eval.every_epochs=2", "eval.metric=mrr"]
    epochs = []
    for min_gain in (3, 0.1):
        train(*arguments, f"train.min_gain={min_gain}")
        epochs.append(len(history_of(tmp_path)))
        best = np.maximum.accumulate([record["valid"]["full"]["mrr"] for record in history_of(tmp_path)[1::2]])
        assert (best[2:] > best[:-2] * (1 + min_gain)).tolist() == [True] * (len(best) - 3) + [False]
    assert epochs[0] < epochs[1]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["sasrec", "dt4sr", "hstu"])
def test_hard_negatives_learn_about_as_well_as_all_on_two_workers(workers, trained, tmp_path, model):
    arguments = [f"data.path={trained / 'log.csv'}", *TINY, f"model.name={model}", "model.dim=16", "train.lr=0.02"]
    arguments += ["train.batch_size=64", "train.epochs=8"]
    for hard in (0, 16):
        workers.train(2, tmp_path / str(hard), *arguments, f"loss.hard_negatives={hard}")
    with_all, with_hard = ([record["loss"] for record in history_of(tmp_path / name)] for name in ("0", "16"))
    assert with_hard != with_all
    assert with_hard[-1] == pytest.approx(with_all[-1], rel=0.05)
    assert with_hard[-1] < 0.85 * with_hard[0]


def test_an_epoch_has_one_target_for_each_next_item_within_max_len(workers, tmp_path):
    log = write_log(tmp_path / "log.csv", [range(20), range(5), range(3), range(2)])
    workers.train(1, tmp_path / "run", f"data.path={log}", *TINY)
    assert history_of(tmp_path / "run")[0]["targets"] == 6 + 2 + 0 + 1


def test_the_last_epoch_is_validated_even_off_schedule(workers, small_log, tmp_path):
    workers.train(1, tmp_path, f"data.path={small_log}", *TINY, "train.epochs=3", "eval.every_epochs=2")
    assert [bool(record["valid"]) for record in history_of(tmp_path)] == [False, True, True]


def test_a_loss_that_turns_nan_fails_with_its_cause(workers, small_log, tmp_path):
    with pytest.raises(UserError, match=r"turned NaN.*train\.lr"):
        workers.train(2, tmp_path, f"data.path={small_log}", *TINY, "train.lr=1e30", "model.temperature=0")
    assert not (tmp_path / "model").exists()


def batches_of(group, dataset, threads):
    torch.set_num_threads(threads)
    try:
        settings = resolved(dataset.manifest, *TINY, "train.batch_size=3", "loss.sampling=in_batch", "loss.negatives=4")
        batches = Batches(dataset, settings, group)
        with closing(batches.between(0, 20)) as abandoned:
            next(abandoned)
        return [
            (b.targets, b.route.wanted.tolist(), b.micro_batches[0].lookups.tolist()) for b in batches.between(1, 20)
        ]
    finally:
        torch.set_num_threads(1)


def test_batches_built_ahead_on_a_thread_are_the_same_and_can_be_abandoned(workers, small_log):
    dataset = prepared(small_log)
    assert workers.run(2, batches_of, dataset, 3) == workers.run(2, batches_of, dataset, 1)
