import re
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest

import seqrec_dist
from seqrec_dist.cli import VERBS
from seqrec_dist.config.schema import ENTRIES
from seqrec_dist.errors import UserError
from tests.support import run_command

SEQREC = Path(sys.executable).with_name("seqrec")


def verb(name):
    return import_module(f"seqrec_dist.{name}").VERB


def seqrec(*arguments):
    return subprocess.run([SEQREC, *arguments], capture_output=True, text=True, check=False)


def test_the_console_command_is_the_module_and_knows_its_version():
    assert seqrec("export", "--help").stdout == run_command("--help", verb="export").stdout != ""
    assert seqrec("--version").stdout.split() == ["seqrec", seqrec_dist.__version__]
    assert metadata.version("seqrec_dist") == seqrec_dist.__version__
    overview = seqrec().stdout
    assert re.findall(r"^  (\w+)", overview, re.MULTILINE) == list(VERBS)
    assert max(map(len, overview.splitlines())) < 80
    unknown = seqrec("fit")
    assert (unknown.returncode, "The verbs are: prepare, train" in unknown.stderr) == (1, True)


def another_value(entry):
    """Valid, and not the default."""
    if entry.option.choices:
        choice = next(choice for choice in entry.option.choices if choice != entry.default)
        return [choice] if entry.kind == list[str] | None else choice
    by_kind = {bool: False if entry.default else True, int: 7, float: 0.125, str: "x"}  # noqa: SIM211
    by_kind |= {kind | None: value for kind, value in by_kind.items()} | {list[int]: [3], list[str]: ["full"]}
    by_kind |= {list[str] | None: ["x"], dict[str, float]: {"x": 2}}
    return by_kind.get(entry.kind, {"train.lr": [1]})


@pytest.mark.parametrize("name", VERBS)
def test_help_fits_80_columns_and_lists_just_the_keys_that_the_verb_takes(name):
    text = verb(name).help()
    assert max(map(len, text.splitlines())) < 80
    listed = set(re.findall(r"^  ([\w.]+)=", text, re.MULTILINE))
    for key, entry in ENTRIES.items():
        if key in listed:
            assert verb(name).read([], {key: another_value(entry)})[0].values
        else:
            with pytest.raises(UserError, match=f"{name} does not take {key}"):
                verb(name).read([], {key: another_value(entry)})


def test_every_key_belongs_to_a_verb():
    assert [key for key in ENTRIES if not any(verb(name).takes(key) for name in VERBS)] == []


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("train", ["k=10", "out=null"]),
        ("prepare", ["sasrec-paper", "model.dim=64"]),
        ("recommend", ["data.split=none", "data.min_events=1"]),
    ],
)
def test_a_verb_passes_over_defaults_and_a_recipe_for_training(name, arguments):
    assert verb(name).read(arguments, {})[0].values == {}


def test_train_refuses_a_recipe_for_tune_but_nothing_that_a_run_wrote(trained, tmp_path):
    with pytest.raises(UserError, match=r"train does not take tune\."):
        verb("train").read(["dt4sr-grid"], {})
    (tmp_path / "copy.yaml").write_text((trained / "hstu/config.yaml").read_text().replace("k: 10", "k: 3"))
    assert verb("train").read([tmp_path / "copy.yaml"], {})[0].values["model.name"] == "hstu"


def test_the_verbs_import_nothing_heavy_before_the_settings_are_read():
    code = "import sys, " + ", ".join(f"seqrec_dist.{name}" for name in VERBS)
    code += "; print({'torch', 'ray', 'duckdb', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
