import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

import seqrec_dist

DOCS = Path(__file__).parents[1] / "docs"


def test_the_tutorials_commands_run(tmp_path):
    commands = re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", "".join(commands)], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(pd.read_csv(tmp_path / "lists.csv")) == 5 * 1000
    assert str(seqrec_dist.load(tmp_path / "first").recommend([["17", "42"]], k=3)) in done.stdout
    assert list(tmp_path.glob("second/refit-*/model/model.json"))


def test_the_settings_reference_is_current():
    assert subprocess.check_output([sys.executable, DOCS / "settings.py"]) == (DOCS / "settings.md").read_bytes()
