"""A user's own encoder and loss, through every verb."""

import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import seqrec_dist
from seqrec_dist.distributed.group import CPU
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.launch import launcher
from seqrec_dist.models.contract import check_encoder
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.recommend import recommend
from seqrec_dist.train import train
from tests import custom
from tests.support import LIKE_SGD, TINY, assert_same_run, metrics_of, weights_of, write_log


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom") / "run"
    settings = {"dim": 16, "max_len": 6, "epochs": 12, "lr": 0.01, "negatives": 8, "refit": False, "dir": folder}
    seqrec_dist.fit(trained / "log.csv", model=custom.Recurrent, options={"depth": 2}, loss=custom.hinge, **settings)
    return folder


@pytest.fixture(scope="module")
def histories(trained):
    return pd.read_csv(trained / "log.csv").groupby("user_id").item_id.agg(list)


def test_it_learns_and_a_loaded_model_scores_as_plain_pytorch_does(run, histories):
    metrics = metrics_of(run)
    assert metrics["test"]["full"]["hr@10"] > 3 * metrics["baselines"]["popularity"]["full"]["hr@10"]
    model, weights, network = seqrec_dist.load(run, trust_code=True), weights_of(run), custom.Recurrent(16, depth=2)
    network.load_state_dict({name: weights[f"encoder.network.{name}"] for name in network.state_dict()})
    table = weights["table"]
    for history, found in zip(histories, model.recommend(histories, k=3, exclude_seen=False), strict=True):
        items = [model.item_ids.index(item) for item in history[-6:]]
        state = network((4 * table[items] + weights["encoder.positions.weight"][-len(items) :])[None], None)[0, -1]
        scores = F.cosine_similarity(state[:-1], table[:, :-1]) / 0.08 + 5 * table[:, -1]
        np.testing.assert_allclose(found.scores, scores.detach().topk(3).values, atol=1e-4)
    assert len(model.similar_items(model.item_ids[:1])[0]) == 10
    with pytest.raises(UserError, match="Only sasrec"):
        model.attention(model.item_ids[:2])


def test_evaluate_and_recommend_give_the_same_on_two_workers(run, histories, workers, monkeypatch, tmp_path):
    monkeypatch.setattr(launcher, "launch", workers.launch(2))
    assert evaluate(f"run.dir={run}", "trust_code=true")["test"] == metrics_of(run)["test"]
    recommend(f"run.dir={run}", f"out={tmp_path / 'lists'}", "trust_code=true", "k=2")
    lists = pd.read_parquet(tmp_path / "lists").groupby("user_id").item_id.agg(list)
    assert lists.tolist() == seqrec_dist.load(run, trust_code=True).recommend(histories, k=2)


def test_its_export_scores_as_the_model_does(run, histories, tmp_path):
    export(f"run.dir={run}", f"out={tmp_path}", "trust_code=true")
    model, length = seqrec_dist.load(run, trust_code=True), histories.map(len).max()
    items = [[-1] * (length - len(h)) + [model.item_ids.index(item) for item in h] for h in histories]
    (queries,) = onnxruntime.InferenceSession(tmp_path / "encoder.onnx").run(None, {"items": items})
    expected = [found.scores[0] for found in model.recommend(histories, k=1, exclude_seen=False)]
    np.testing.assert_allclose((queries @ np.load(tmp_path / "item_vectors.npy").T).max(1), expected, atol=1e-4)


def test_an_encoder_that_does_not_trace_is_refused_by_export_alone(small_log, tmp_path, capfd):
    train(f"data.path={small_log}", f"run.dir={tmp_path / 'run'}", *TINY, "model.name=tests.custom:Branching")
    with pytest.raises(UserError, match=r"cannot export model\.name=tests\.custom:Branching"):
        export(f"run.dir={tmp_path / 'run'}", f"out={tmp_path / 'export'}", "trust_code=true")
    assert (capfd.readouterr().err, (tmp_path / "export").exists()) == ("", False)


def test_a_saved_import_path_is_imported_only_with_trust_code(run, trained, tmp_path, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "run")
    for file in (copy / "config.yaml", copy / "run.json", copy / "model/model.json"):
        file.write_text(file.read_text().replace("tests.custom:Recurrent", "planted:Recurrent"))
    (copy / "config.yaml").write_text((copy / "config.yaml").read_text() + "trust_code: true\n")
    shutil.copy(copy / "config.yaml", tmp_path / "copied.yaml")
    disguised = (copy / "config.yaml").read_text().replace("name: planted:Recurrent", "name: ${data.time_format}")
    (tmp_path / "disguised.yaml").write_text(disguised.replace("time_format: null", "time_format: planted:Recurrent"))
    (tmp_path / "planted.py").write_text("open('imported', 'w').close()\nfrom tests.custom import Recurrent\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    for use in (
        lambda: seqrec_dist.load(copy),
        lambda: seqrec_dist.load(copy / "model"),
        lambda: evaluate("run.dir=run"),
        lambda: evaluate(f"run.dir={trained / 'sasrec'}", "compare=run"),
        lambda: recommend("run/config.yaml", "run.dir=run", "out=lists"),
        lambda: export("run.dir=run", "out=export"),
        lambda: train("run.dir=run", "train.epochs=13"),
        lambda: train("run/config.yaml", "run.dir=new"),
        lambda: train("copied.yaml", "run.dir=new"),
        lambda: train("disguised.yaml", "run.dir=new", "loss.name=bce"),
        lambda: train(f"data.path={trained / 'log.csv'}", "train.init_from=run"),
    ):
        with pytest.raises(UserError, match=r"saved with model\.name=planted:Recurrent.*trust_code=true"):
            use()
    dotted = shutil.copytree(copy / "model", tmp_path / "dotted") / "model.json"
    dotted.write_text(dotted.read_text().replace("planted:Recurrent", "planted.Recurrent"))
    with pytest.raises(UserError, match=r"no model named planted\.Recurrent"):
        seqrec_dist.load("dotted")
    assert not (tmp_path / "imported").exists()
    with pytest.raises(UserError, match=r"saved with loss\.name=tests\.custom:hinge"):
        train("run.dir=run", "model.name=planted:Recurrent")
    train("run.dir=run", "train.epochs=13", "trust_code=true")
    assert (tmp_path / "imported").exists()
    assert "trust_code" not in (copy / "config.yaml").read_text()


def test_a_warm_start_and_a_refit_keep_the_encoder_and_its_options(run, trained, tmp_path):
    seqrec_dist.fit(trained / "log.csv", init_from=run, trust_code=True, epochs=1, refit=True, dir=tmp_path)
    assert weights_of(tmp_path / "refit-1").keys() == weights_of(run).keys()
    with pytest.raises(UserError, match=r"model\.options\.depth was 2 and is now 1"):
        train(f"run.dir={tmp_path}", "model.options.depth=1", "trust_code=true")


@pytest.mark.parametrize("sampling", ["per_position", "mixed"])
def test_a_users_bpr_trains_as_ours_does_and_its_model_needs_no_trust(workers, small_log, tmp_path, sampling):
    arguments = [f"data.path={small_log}", *TINY, *LIKE_SGD, "loss.negatives=6", f"loss.sampling={sampling}"]
    workers.train(1, tmp_path / "ours", *arguments, "loss.name=bpr")
    workers.train(2, tmp_path / "users", *arguments, "loss.name=tests.custom:bpr")
    assert_same_run(tmp_path / "users", tmp_path / "ours", tolerance=1e-5)
    assert seqrec_dist.load(tmp_path / "users").recommend([["i1"]])[0]


@pytest.mark.parametrize(
    ("encoder", "stage"),
    [
        *[("Awkward", 0), ("Awkward", 2), ("Sum", 0)],
        *(pytest.param(encoder, 3, marks=pytest.mark.slow) for encoder in ("Awkward", "Recurrent", "Attention", "Sum")),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("Awkward", 1), ("Sum", 2)]),
    ],
)
def test_odd_weights_and_buffers_give_one_run_on_any_workers_and_across_a_resume(
    workers, small_log, tmp_path, encoder, stage
):
    arguments = [f"data.path={small_log}", *TINY, *LIKE_SGD, f"model.name=tests.custom:{encoder}", "train.lanes=2"]
    arguments += ["train.weight_decay=0.1", "train.average_epochs=1", f"model.positions={encoder != 'Sum'}"]
    workers.train(1, tmp_path / "alone", *arguments)
    with pytest.raises(Stopped):
        workers.train(3, tmp_path / "run", *arguments, f"train.zero_stage={stage}", stop_at=7)  # one has no users
    workers.train(2, tmp_path / "run", *arguments, f"train.zero_stage={stage}")
    assert_same_run(tmp_path / "run", tmp_path / "alone", tolerance=2e-5)
    if encoder == "Awkward":
        assert weights_of(tmp_path / "run")["encoder.network.calls"] == metrics_of(tmp_path / "run")["step"]


@pytest.mark.parametrize("stage", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_frozen_weights_and_buffers_of_a_warm_start_survive_a_resume_on_other_workers(
    workers, small_log, tmp_path, stage
):
    arguments = [f"data.path={small_log}", *TINY, "model.name=tests.custom:Awkward", "train.epochs=1"]
    workers.train(1, tmp_path / "earlier", *arguments, "run.seed=1")
    arguments += [f"train.init_from={tmp_path / 'earlier'}", f"train.zero_stage={stage}"]
    with pytest.raises(Stopped):
        workers.train(2, tmp_path / "run", *arguments, stop_at=2)
    workers.train(3, tmp_path / "run", *arguments)
    for name in ("encoder.network.frozen.weight", "encoder.network.noise"):
        assert torch.equal(weights_of(tmp_path / "run")[name], weights_of(tmp_path / "earlier")[name])


@pytest.mark.parametrize("stage", [2, 3])
def test_workers_whose_histories_fall_into_other_groups_compute_one_run(workers, tmp_path, stage):
    log = write_log(tmp_path / "log.csv", [range(90), *(range(n % 7, n % 7 + 4 + n % 3) for n in range(40))])
    arguments = [f"data.path={log}", *TINY, *LIKE_SGD, "model.name=tests.custom:Recurrent", "model.max_len=99"]
    for size in (1, 2):
        workers.train(size, tmp_path / str(size), *arguments, f"train.zero_stage={stage}")
    assert_same_run(tmp_path / "2", tmp_path / "1", tolerance=1e-5)


def test_buffers_that_learn_are_served_and_resume_bit_for_bit(workers, small_log, tmp_path):
    arguments = [f"data.path={small_log}", *TINY, "model.name=tests.custom:Normed"]
    workers.train(2, tmp_path / "whole", *arguments)
    with pytest.raises(Stopped):
        workers.train(2, tmp_path / "run", *arguments, stop_at=3)
    workers.train(2, tmp_path / "run", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert weights_of(tmp_path / "run")["encoder.network.norm.running_mean"].abs().max() > 0.01
    assert evaluate(f"run.dir={tmp_path / 'run'}", "trust_code=true") == metrics_of(tmp_path / "run")


def test_a_causal_transformer_passes_the_check_which_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    check_encoder(ModelSettings("tests.custom:Attention", dim=8), CPU, torch.float32)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model.name=tests.custom:Recurrent model.options.both_ways=true", "reads the future"),
        ("model.name=tests.custom:Attention model.options.causal=never", "reads the future"),
        ("model.name=tests.custom:Attention model.options.causal=in_evaluation", "reads the future"),
        ("model.name=tests.custom:Attention model.options.causal=without_padding", "reads the future"),
        ("model.name=tests.custom:Shifted model.options.by=1", "reads the future"),
        ("model.name=tests.custom:Shifted model.options.by=40 model.max_len=50", "reads the future"),
        ("model.name=tests.custom:Recurrent model.options.batch_first=false", "mixes users"),
        ("model.name=tests.custom:LastOnly", r"input's shape, \[3, 6, 8\], not shape \[3, 8\]"),
        ("model.name=torch.nn:LayerNorm", r"fails in forward\(x, mask\)"),
        ("model.name=tests.custom:Recurrent model.options.width=3", r"Cannot build .*\(8, width=3\)"),
        ("model.name=builtins:float", "not a torch.nn.Module"),
        ("model.name=tests.custom:Missing", "Cannot import model.name"),
        ("loss.name=nowhere:hinge", "Cannot import loss.name.*PYTHONPATH"),
        ("loss.name=tests.custom:averaged", "a loss per target"),
        ("loss.name=tests.custom:counted", "has no gradient"),
    ],
)
def test_code_that_breaks_its_contract_is_refused_with_the_cause_before_any_training(
    small_log, tmp_path, arguments, cause
):
    with pytest.raises(UserError, match=cause):
        train(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY, *arguments.split())
    assert not list(tmp_path.glob("checkpoints/step-*"))
