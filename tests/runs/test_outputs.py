"""No verb's `out` destroys or joins a file that the command or its run depends on."""

import shutil

import pytest

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.recommend import recommend
from seqrec_dist.runs import training
from seqrec_dist.train import train
from seqrec_dist.tune import tune
from tests.support import TINY


@pytest.fixture(scope="module")
def place(small_log, tmp_path_factory):
    """A refitted run on a glob of logs, one of which is a link, with other logs and links around it."""
    place = tmp_path_factory.mktemp("outputs")
    for name in ("logs/day-1.csv", "archive/old.csv", "other/a.csv", "other.csv"):
        (place / name).parent.mkdir(exist_ok=True)
        shutil.copy(small_log, place / name)
    for link, target in (("logs/day-0.csv", "archive/old.csv"), ("shortcut", "logs"), ("latest.csv", "other.csv")):
        (place / link).symlink_to(place / target)
    seqrec_dist.fit(place / "logs/day-*.csv", *TINY, epochs=1, refit=True, dir=place / "run")
    shutil.copytree(place / "run", place / "rival")
    (place / "space.yaml").write_text("tune: {space: {train.lr: [0.1]}}")
    return place


def contents(place):
    return {file: file.read_bytes() for file in place.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [
        (recommend, "run.dir=run out=logs/day-1.csv"),
        (recommend, "run.dir=run out=logs/day-2.csv"),
        (recommend, "run.dir=run out=shortcut/day-1.csv"),
        (recommend, "run.dir=run out=archive/old.csv"),
        (recommend, "run.dir=run data.path=other.csv out=logs/day-1.csv"),
        (recommend, "run.dir=run data.path=latest.csv out=other.csv"),
        (recommend, "run.dir=run data.path=other out=other/lists.csv"),
        (recommend, "run.dir=run data.path=**/a.csv out=other/a.csv"),
        (recommend, "run.dir=run deny=latest.csv out=other.csv"),
        (evaluate, "run.dir=run out=run/refit-1/model/model.json"),
        (evaluate, "run.dir=run compare=rival out=rival/metrics.json"),
        (export, "run.dir=run out=run/checkpoints"),
        (tune, "space.yaml data.path=other.csv run.dir=search out=space.yaml"),
        (tune, "space.yaml data.path=other.csv run.dir=search train.init_from=run out=run/config.yaml"),
    ],
)
def test_an_out_that_would_change_an_input_is_refused(place, monkeypatch, verb, arguments):
    monkeypatch.chdir(place)
    before = contents(place)
    with pytest.raises(UserError, match="an input or part of the run"):
        verb(*arguments.split())
    assert contents(place) == before


@pytest.mark.parametrize("out", ["logs/lists.csv", "run/lists.csv", "run/refit-lists.csv"])
def test_an_out_beside_the_inputs_is_written_and_replaced(place, out):
    for k in (1, 2):
        assert recommend(run={"dir": place / "run"}, out=place / out, k=k)["rows"] == 90 * k


def test_a_start_that_fails_leaves_the_refit_served(place, tmp_path, monkeypatch):
    run = shutil.copytree(place / "run", tmp_path / "run")
    served = seqrec_dist.load(run / "refit-1").recommend([["i1"]])[0].scores

    def fail(*_, **__):
        raise UserError("no workers")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="no workers"):  # noqa: PT012
        patch.setattr(training, "launch", fail)
        train(f"run.dir={run}", "train.epochs=2")
    assert seqrec_dist.load(run).recommend([["i1"]])[0].scores == served
    train(f"run.dir={run}", "train.epochs=2", "train.refit=false")
    scores = [seqrec_dist.load(folder).recommend([["i1"]])[0].scores for folder in (run, run / "model")]
    assert scores[0] == scores[1] != served
