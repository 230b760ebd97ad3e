"""Whether seen items are excluded follows from what most users do."""

import json

import pytest

from seqrec_dist.data.build import builder
from seqrec_dist.data.repeats import Repeats
from seqrec_dist.train import train
from tests.support import TINY, prepared, resolved, write_log

PLAIN, BOT = [1, 2, 3, 4, 5], [7] * 500


@pytest.mark.parametrize(
    ("histories", "excluded"),
    [
        ([PLAIN] * 200 + [BOT], True),
        ([PLAIN] * 3 + [BOT], True),
        ([PLAIN] * 200 + [BOT] * 8, True),
        ([[1, 1, *range(2, 300)]] * 20 + [BOT], True),
        ([[1, 2, 1]] * 6 + [[1, 2, 3, 4]] * 4, False),
        ([[*range(200), 5]] * 10, False),
        ([[1, 1, 2, 3, 4]] * 10 + [PLAIN] * 10 + [range(5000)], False),
        ([[1, 2, 1, 2, 1]], False),
    ],
    ids=["bot", "bot among few", "some bots", "rare repeats", "short sessions", "last events", "crawler", "lone user"],
)
def test_seen_items_are_excluded_unless_users_come_back_to_them(tmp_path, histories, excluded):
    assert resolved(prepared(write_log(tmp_path / "log.csv", histories)).manifest).eval.exclude_seen is excluded


def test_the_shares_are_those_of_all_users_but_the_top_one_in_any_number_of_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "PARTITION_EVENTS", 100)
    log = write_log(tmp_path / "log.csv", [BOT, [1, 2, 1], [1, 1, 2, 3, 4], PLAIN, PLAIN, [9]])
    assert prepared(log).manifest.repeats == Repeats(users=2 / 4, targets=(1 / 2 + 1 / 4) / 4, last_events=1 / 4)


def test_a_run_reports_its_repeated_targets_and_counts_them_for_a_dataset_of_version_1(tmp_path, capsys):
    dataset = prepared(write_log(tmp_path / "log.csv", [[1, 2, 3, 1]] * 6 + [[1, 2, 3, 4]] * 4))
    manifest = (dataset.folder / "manifest.json").read_json()
    old = {key: value for key, value in manifest.items() if key not in ("repeats", "events_file", "own_times")}
    (dataset.folder / "manifest.json").write(json.dumps(old | {"format_version": 1}))
    metrics = train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'run'}", *TINY).metrics
    assert (metrics["exclude_seen"], metrics["repeat_share"]) == (False, 0.6)
    assert "60.0% of the test targets repeat an item\n" in capsys.readouterr().out
    train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'other'}", *TINY, "eval.exclude_seen=true")
    assert "60.0% of the test targets repeat an item, and are misses" in capsys.readouterr().out
