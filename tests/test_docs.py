import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import seqrec_dist
from tests.shops import DAY, START, shop_log
from tests.support import metrics_of

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_commands(page, folder):
    """Runs a page's shell blocks, and returns what they printed."""
    commands = blocks(page, "sh")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", "".join(commands)], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.slow
def test_the_example_of_adding_a_model_runs_and_learns(tmp_path):
    (tmp_path / "my_model.py").write_text(blocks("extending.md", "python")[0])
    run_commands("extending.md", tmp_path)
    assert len(pd.read_csv(tmp_path / "lists.csv")) == 10 * 2000
    metrics = metrics_of(tmp_path / "lstm")
    assert metrics["test"]["full"]["ndcg@10"] > 10 * metrics["baselines"]["popularity"]["full"]["ndcg@10"]


@pytest.mark.slow
def test_the_tutorials_commands_run(tmp_path):
    printed = run_commands("tutorial.md", tmp_path)
    assert len(pd.read_csv(tmp_path / "lists.csv")) == 5 * 1000
    assert str(seqrec_dist.load(tmp_path / "first").recommend([["17", "42"]], k=3)) in printed
    assert list(tmp_path.glob("first/refit-*/model/model.json"))


@pytest.mark.slow
def test_the_shops_commands_run(tmp_path):
    log = shop_log(users=600, days=41)
    for days, name in enumerate(("saturday", "sunday", "monday"), 39):
        log[log.time < START + days * DAY].to_csv(tmp_path / f"{name}.csv", index=False)
    printed = run_commands("shop.md", tmp_path)
    assert "items a user has seen are excluded after purchase" in printed
    assert "['i47', " in printed
    assert "Model: " + str(tmp_path / "candidate/refit-1/model") in printed.partition("gate")[0]
    assert len(pd.read_csv(tmp_path / "lists.csv")) == 5 * 600


def test_the_settings_reference_is_current():
    assert subprocess.check_output([sys.executable, DOCS / "settings.py"]) == (DOCS / "settings.md").read_bytes()


def test_every_link_between_pages_leads_to_a_file():
    pages = [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert DOCS.parent / "CHANGELOG.md" in targets
    assert [target for target in targets if not target.exists()] == []
