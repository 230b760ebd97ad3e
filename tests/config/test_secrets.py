"""What `${oc.env:NAME}` reads reaches the user's encoder, and no file of the run."""

import pytest
from torch import nn

import seqrec_dist
from seqrec_dist.config.given import read_given
from seqrec_dist.config.recipes import settings_yaml
from seqrec_dist.config.schema import compose
from seqrec_dist.core.environment import from_environment
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.recommend import recommend
from seqrec_dist.train import train
from tests.support import history_of, metrics_of

SECRET = "s3cr3t-of-the-user"


class Licensed(nn.Linear):
    def __init__(self, dim, token):
        super().__init__(dim, dim)
        assert token.startswith(f"Bearer {SECRET}")

    def forward(self, x, mask):
        return super().forward(x)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)


@pytest.fixture
def recipe(tmp_path):
    def write(text):
        (tmp_path / "recipe.yaml").write_text(text)
        return str(tmp_path / "recipe.yaml")

    return write


@pytest.mark.slow
def test_a_run_stores_no_secret_and_is_resumed_and_used_with_a_new_one(recipe, small_log, tmp_path, monkeypatch):
    file = recipe(f"model: {{name: '{__name__}:Licensed', dim: 8, options: {{token: 'Bearer ${{oc.env:TOKEN}}'}}}}")
    run = tmp_path / "run"
    stored = [f"run.dir={run}", "trust_code=true"]
    train(file, f"data.path={small_log}", f"run.dir={run}", "train.epochs=1")
    monkeypatch.setenv("TOKEN", f"{SECRET}-renewed")
    train(file, f"run.dir={run}", "train.epochs=2")
    train(*stored, "train.epochs=3")
    assert [record["epoch"] for record in history_of(run)] == [1, 2, 3]
    assert evaluate(*stored)["test"] == metrics_of(run)["test"]
    recommend(*stored, f"out={run / 'lists.csv'}")
    assert len(seqrec_dist.load(run, trust_code=True).recommend([["i1"]], k=2)[0]) == 2
    assert [path for path in run.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []

    monkeypatch.delenv("TOKEN")
    with pytest.raises(UserError, match=r"model\.options\.token.*TOKEN.*set the variable"):
        seqrec_dist.load(run, trust_code=True)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("model.options.a=${oc.env:TOKEN}", SECRET),
        ("model.options.a=[1,'x${oc.env:TOKEN}']", [1, f"x{SECRET}"]),
        ("model.options.a.b=${ oc.env:TOKEN}", {"b": SECRET}),
        ("model.options.a=${oc.decode:${oc.env:UNSET,2}}", 2),
    ],
)
def test_an_option_is_read_only_for_the_encoder(argument, expected):
    settings = compose(read_given([argument, "tune.space.model.options.c=['${oc.env:TOKEN}']"]).values)
    assert SECRET not in settings_yaml(settings)
    assert from_environment("a", settings.model.options["a"]) == expected


@pytest.mark.parametrize("key", ["data.filter", "data.time_format", "data.user", "tune.space.data.filter"])
def test_text_that_a_run_must_record_is_not_taken_from_the_environment(recipe, key):
    with pytest.raises(UserError, match=f"{key} reads the environment") as error:
        read_given([recipe(f"{key}: a = ${{oc.env:TOKEN}}")])
    assert SECRET not in str(error.value)


def test_numbers_choices_dates_and_places_come_from_the_environment(recipe, monkeypatch):
    values = {"train.epochs": 3, "data.split": "time", "data.cut": "2024-06-01", "run.dir": "/runs/a"}
    for number, value in enumerate(values.values()):
        monkeypatch.setenv(f"V{number}", str(value))
    text = "".join(f"{key}: ${{oc.env:V{number}}}\n" for number, key in enumerate(values))
    settings = compose(read_given([recipe(text)]).values)
    assert [settings.train.epochs, settings.data.split, settings.data.cut, settings.run.dir] == list(values.values())
