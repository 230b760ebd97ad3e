import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.train import train
from seqrec_dist.tune import tune
from seqrec_dist.tuning.space import points
from tests import custom
from tests.launch.test_ray import running
from tests.support import TINY, command, metrics_of, previewed, run_command, wait_until


def space_points(*arguments):
    return points(previewed(arguments).tune, {"model.dim"}, seed=0)


def test_the_papers_grid_has_each_point_once_and_fewer_trials_are_its_first():
    grid = space_points("dt4sr-grid")
    assert len({str(point) for point in grid}) == len(grid) == 3 * 6 * 2
    assert Counter(point["model.dim"] for point in grid) == {16: 12, 32: 12, 64: 12}
    assert space_points("dt4sr-grid", "tune.trials=5") == grid[:5]


def test_ranges_are_uniform_or_log_uniform_and_round_whole_numbers():
    drawn = space_points(
        "tune.space={train.lr: 'log(1e-5,1e-1)'}", "tune.space.model.dim=uniform(8,108)", "tune.trials=900"
    )
    assert sum(point["train.lr"] < 1e-4 for point in drawn) == pytest.approx(225, abs=45)
    assert sum(point["model.dim"] < 33 for point in drawn) == pytest.approx(225, abs=45)
    assert {type(point["model.dim"]) for point in drawn} == {int}


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("train.epochs=1", "Say what to search"),
        ("tune.space.model.dims=[8]", "nearest is model.dim"),
        ("tune.space.eval.metric=[mrr]", "can be searched"),
        ("tune.space.train.lr=log(0,1)", "low above 0"),
        ("tune.space.model.heads=[1,5] model.dim=64", "does not divide"),
        ("tune.space.model.gated=[true] model.name=hstu", "no effect"),
        ("tune.space.model.dropout=[0.1,2]", "below 1"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(tmp_path, argument, cause):
    with pytest.raises(UserError, match=cause):
        tune(*argument.split(), f"run.dir={tmp_path}")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_resumes_stops_poor_trials_and_ends_in_the_best_recipe(trained, tmp_path, interrupt):
    arguments = [
        f"data.path={trained / 'log.csv'}",
        *TINY,
        "train.epochs=8",
        "eval.every_epochs=1",
        "model.temperature=0",
    ]
    arguments += [f"run.dir={tmp_path}", "cluster.workers=1", "tune.grace_epochs=2", "train.patience=0"]
    turns = [point["train.epochs"] for point in space_points("tune.space.train.epochs=[0,1,2,3]")]
    rates = [[0.02, 1e-9, 1e30, 1e-8][turns.index(place)] for place in range(4)]  # the good one goes first
    arguments += [f"tune.space.train.lr={rates}"]
    with running(command(*arguments, verb="tune")) as first:
        wait_until(lambda: list(tmp_path.glob("trials/*/ended.json")), first)
        first.send_signal(interrupt)
        output, _ = first.communicate()
    assert first.returncode == 75, output
    ended = [file for file in tmp_path.glob("trials/*/ended.json") if "null" in file.read_text()]
    kept = {file: file.stat().st_mtime_ns for file in (end.with_name("history.jsonl") for end in ended)}

    done = run_command(*arguments, verb="tune")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "View detailed results" not in done.stdout, "Ray's own folder is gone by then"
    assert kept == {file: file.stat().st_mtime_ns for file in kept} != {}
    best, *poor, diverged = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert (best["settings"], best["epochs"]) == ({"train.lr": 0.02}, 8)
    assert max(trial["epochs"] for trial in poor) < 8
    assert "turned NaN" in diverged["error"]
    assert not list(tmp_path.glob("trials/*/metrics.json")), "no trial looks at the test split"
    run = train(str(tmp_path / "best.yaml"), f"run.dir={tmp_path / 'final'}")
    assert run.metrics["valid"]["full"]["ndcg@10"] == pytest.approx(best["value"], abs=1e-3)


@pytest.mark.slow
def test_a_search_over_a_users_encoder_and_its_options_ends_in_a_recipe_that_train_takes(small_log, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(Path(custom.__file__).read_text())
    script = "import sys; sys.path.append('code'); from seqrec_dist.tune import tune; tune(*sys.argv[1:])"
    script += "; from seqrec_dist.train import train; train('search/best.yaml', 'run.dir=final')"
    arguments = [f"data.path={small_log}", "run.dir=search", *TINY, "loss.name=mine:hinge", "cluster.workers=1"]
    # Each of the two models ignores a setting that the other reads.
    arguments += [
        "model.gated=true",
        "tune.space.model.options.depth=[2]",
        "tune.space.model.name=[mine:Recurrent,sasrec]",
    ]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    best, other = json.loads((tmp_path / "search/search.json").read_text())["trials"]
    assert best["value"] >= other["value"] > 0
    assert metrics_of(tmp_path / "final")["valid"]["full"]["ndcg@10"] == pytest.approx(best["value"], abs=1e-3)
