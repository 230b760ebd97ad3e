"""No metric counts a target that the model has trained on, whatever happened to the log in between."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import seqrec_dist
from seqrec_dist.artifacts.trained import Trained
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.source import find_source
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.evaluation.leaks import known_targets
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import TARGETS
from seqrec_dist.prepare import prepare
from seqrec_dist.serving import workers as serving
from seqrec_dist.train import train
from seqrec_dist.training import worker
from tests.support import TINY, histories_of, item_ids, metrics_of, prepared, unpacked, write_log

BRIEFLY = (*TINY, "train.max_steps=1", "eval.protocols=[full]")
FILTERS = {None: "rating > 0", "rating >= 3": "rating >= 3", "rating != 3": "rating != 3"}


class Witness:
    """Follows events by their row in one full log, from what the workers are given and what they rank."""

    def __init__(self, monkeypatch):
        self.logs, self.trained, self.ranked = {}, {}, 0
        self._before, self._counted = set(), {}
        work, evaluate_job, round_of = worker.work, serving.evaluate, Rounds._round

        def watched_work(job, *rest):
            before = self.trained[job.start_from.folder] if job.start_from else set()
            own = {row for rows, count in self._histories(job.dataset, None) for row in rows[:count]}
            self.trained[job.folder.model] = before | own
            return self._watch(before | own, job.dataset, lambda: work(job, *rest))

        def watched_evaluate(job, *rest):
            return self._watch(self.trained[job.saved.folder], job.dataset, lambda: evaluate_job(job, *rest))

        def watched_round(rounds, users, stored, asked):
            if rounds._since is None:  # the others only fit a weight for the refit
                places = asked.places - stored.items.offsets[asked.owners]
                self._counted.setdefault(rounds._split, set()).update(zip(users[asked.owners], places, strict=True))
            return round_of(rounds, users, stored, asked)

        monkeypatch.setattr(worker, "work", watched_work)
        monkeypatch.setattr(serving, "evaluate", watched_evaluate)
        monkeypatch.setattr(Rounds, "_round", watched_round)

    def write(self, log, file):
        log.to_csv(file, index=False)
        self.logs[find_source(str(file), None, print).digest] = log
        return file

    def _watch(self, trained, dataset, call):
        self._counted = {}
        result, log = call(), self.logs[dataset.manifest.source]
        for split in ("valid", "test"):
            histories = list(self._histories(dataset, split))
            counted = {histories[user][0][place] for user, place in self._counted.get(split, ())}
            assert not counted & trained
            if not log.attrs["repeats"] and dataset.manifest.cut is None:
                assert counted == {rows[count if split == "valid" else -1] for rows, count in histories} - trained
            self.ranked += len(counted)
        return result

    def _histories(self, dataset, split):
        """Each user's events as rows of the full log, and how many of them train."""
        manifest, ids = dataset.manifest, item_ids(dataset)
        log = self.logs[manifest.source].query(FILTERS[manifest.settings["filter"]])
        events = {user: list(rows.itertuples()) for user, rows in log.groupby("user")}
        for part in manifest.parts_of(split):
            for user in pq.read_table((dataset.folder / part.file).path).to_pylist():
                left, rows = list(events[user["user_id"]]), []
                for place, item in enumerate(user["items"]):
                    fitting = [e for e in left if (e.item not in ids if item < 0 else e.item == ids[item])]
                    if "times" in user:
                        fitting = [event for event in fitting if event.time * 10**9 == user["times"][place]]
                    rows.append(fitting[0].Index)
                    left.remove(fitting[0])
                yield rows, user["train_events"]


def random_log(random, repeats):
    rows = [
        (f"u{user}", f"i{item}", random.integers(1, 25), random.integers(1, 6))
        for user in range(30)
        for item in random.choice(8 if repeats else 25, random.integers(2, 16), replace=repeats)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "time", "rating"]).drop_duplicates(["user", "item", "time"])
    log = log.sort_values("time", kind="stable")
    log.attrs["repeats"] = repeats
    return log


def random_reading(random, log, witness, file, least):
    """The arguments for some part of the log, read in some way. At `least` this share of its rows is there."""
    part, timed = log.head(int(len(log) * random.uniform(least, 1.1))), random.random() < 0.7
    if timed:  # files of any order, and a window that moves
        part = part.tail(int(len(part) * random.uniform(0.8, 1.1)))
        part = part.sample(frac=1, random_state=random) if random.random() < 0.5 else part
    cut = random.integers(8, 18)
    cuts = [f"data.split=time;data.cut={cut}{more}" for more in ("", f";data.valid_cut={cut - 3}")]
    options = [
        ["", "", "data.filter=rating >= 3", "data.filter=rating != 3"],
        ["", "", "data.min_events=3"],
        ["data.ties=file", "data.ties=shuffle"] if timed else ["data.time=none"],
        ["", "", "data.split=none", *(cuts if timed else [])],
    ]
    chosen = [argument for some in options for argument in str(random.choice(some)).split(";") if argument]
    return [f"data.path={witness.write(part, file)}", *chosen]


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 14), marks=pytest.mark.slow)])
def test_no_evaluated_target_was_ever_trained_on(tmp_path, monkeypatch, seeds):
    witness, refusals = Witness(monkeypatch), []
    for seed in seeds:
        random, run = np.random.default_rng(seed), None
        log = random_log(random, repeats=bool(seed % 2))
        for day in range(3):
            place = tmp_path / f"{seed}-{day}"
            reading = [random_reading(random, log, witness, f"{place}-{n}.csv", 0.5 + day / 6) for n in range(3)]
            start = [f"train.refit={random.random() < 0.5}", *([f"train.init_from={run}"] if run else [])]
            for verb, arguments in zip((train, evaluate, evaluate), reading, strict=True):
                try:
                    data = f"data.path={prepare(*arguments, f'out={place}-data').folder}"
                    targets = f"eval.targets={random.choice(TARGETS)}"
                    if verb is train:
                        run = train(data, targets, *BRIEFLY, *start, f"run.dir={place}").dir
                    elif run:
                        evaluate(data, targets, f"run.dir={run}")
                except UserError as error:
                    refusals.append(str(error))
    print(f"{witness.ranked} targets were ranked, and {len(refusals)} of {9 * len(seeds)} commands refused")
    reasons = ("No event is left", "leaves no event", "Only users who start in the test period")
    reasons += ("has trained on every", "No user has a held-out event", "both sides of data.cut", "after data.cut")
    assert [text for text in refusals if not any(reason in text for reason in reasons)] == []
    assert witness.ranked > 50 * len(seeds)


def growing_log(path, newer=0, users=12):
    """Users of five events, of whom the first `newer` have two more."""
    return write_log(path, [[(user + n) % 9 for n in range(7 if user < newer else 5)] for user in range(users)])


@pytest.fixture(scope="module")
def refitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refitted")
    train(f"data.path={growing_log(folder / 'log.csv')}", f"run.dir={folder / 'run'}", *BRIEFLY, "train.refit=true")
    return folder / "run"


@pytest.mark.parametrize(("newer", "to_evaluate", "to_update"), [(0, False, False), (5, False, True), (6, True, True)])
def test_the_served_model_is_taken_if_enough_targets_are_new_to_it(
    refitted, tmp_path, capsys, newer, to_evaluate, to_update
):
    log = f"data.path={growing_log(tmp_path / 'log.csv', newer)}"
    evaluated = evaluate(f"run.dir={refitted}", log, f"out={tmp_path / 'out.json'}")
    warm = train(log, *BRIEFLY, f"train.init_from={refitted}", f"run.dir={tmp_path / 'warm'}").metrics
    printed = capsys.readouterr().out
    for role, metrics, served in (("Model", evaluated, to_evaluate), ("Warm start", warm, to_update)):
        assert f"{role}: {refitted / ('refit-1/model' if served else 'model')}\n" in printed
        assert {metrics[split]["full"]["users"] for split in ("valid", "test")} == {newer if served else 12}


def test_a_warm_run_leaves_out_the_same_targets_when_it_resumes_and_on_any_workers(refitted, workers, tmp_path):
    earlier, run = shutil.copytree(refitted, tmp_path / "earlier"), tmp_path / "run"
    log = growing_log(tmp_path / "log.csv", newer=8)
    workers.train(1, run, f"data.path={log}", *BRIEFLY, f"train.init_from={earlier}", "eval.max_users=4")
    shutil.rmtree(earlier)
    workers.train(3, run, "train.max_steps=2")
    assert evaluate(f"run.dir={run}") == metrics_of(run)
    assert evaluate(f"run.dir={run}", "eval.max_users=null")["test"]["full"]["users"] == 8


def test_no_validation_figure_is_given_for_trained_events(refitted, tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", [[(user + n) % 9 for n in range(6)] for user in range(12)])
    metrics = evaluate(f"run.dir={refitted}", f"data.path={log}", f"out={tmp_path / 'out.json'}")
    assert (metrics["valid"], metrics["test"]["full"]["users"]) == ({}, 12)
    assert "Leaving out 12 of 12 validation targets" in capsys.readouterr().out


def test_a_comparison_leaves_out_what_either_model_has_trained_on(refitted, tmp_path):
    log = f"data.path={growing_log(tmp_path / 'log.csv', newer=8)}"
    train(log, *BRIEFLY, f"run.dir={tmp_path / 'fresh'}")
    train(log, *BRIEFLY, f"run.dir={tmp_path / 'warm'}", f"train.init_from={refitted}")
    assert evaluate(f"run.dir={tmp_path / 'fresh'}", f"compare={tmp_path / 'warm'}")["test"]["full"]["users"] == 8


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.assign(time=log.time + 3600),
        lambda log: log.drop(columns="time"),
        lambda log: log.assign(session="s" + log.user).drop(columns="user"),
    ],
    ids=["shifted times", "no times", "other ids"],
)
def test_trained_events_are_recognised_in_another_guise(refitted, change):
    older = change(pd.read_csv(refitted.parent / "log.csv").query("time < 3"))
    with pytest.raises(UserError, match="trained on every test target"):
        evaluate(older, f"run.dir={refitted}", f"data.user={'user' if 'user' in older else 'session'}")


@pytest.mark.parametrize("reading", ["data.time=time", "data.time=none"])
def test_a_return_to_an_item_is_a_new_event(tmp_path, reading):
    logs = [write_log(tmp_path / f"{length}.csv", [[user] * length for user in range(5)]) for length in (4, 6)]
    train(f"data.path={logs[0]}", f"run.dir={tmp_path / 'run'}", *BRIEFLY, reading, "data.split=none")
    metrics = evaluate(f"run.dir={tmp_path / 'run'}", f"data.path={logs[1]}", "data.split=leave_one_out")
    assert metrics["valid"]["full"]["users"] == metrics["test"]["full"]["users"] == 5


def test_a_model_of_version_1_knows_its_events_from_its_dataset_and_without_that_only_later_ones_count(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(unpacked("version-1", tmp_path))
    log = pd.read_csv("log.csv")
    lasts = log.sort_values("time").groupby("user").tail(1)
    until = seqrec_dist.load("sasrec").description.rpartition(" ")[2]
    later = (lasts.time > pd.Timestamp(until).timestamp()).sum()
    longer = pd.concat([log, lasts.head(1).assign(user="new")])
    users = (log.groupby("user").size() >= 3).sum()
    assert evaluate(longer, "run.dir=sasrec")["test"]["full"]["users"] == users
    shutil.rmtree("dataset")
    longer = pd.concat([longer, lasts.head(3).assign(time=2 * 10**9)])
    assert 3 <= evaluate(longer, "run.dir=sasrec")["test"]["full"]["users"] <= 3 + later < users
    with pytest.raises(UserError, match="trained on every test target"):
        evaluate(longer, "run.dir=sasrec", "data.time=none")


def test_the_held_out_events_do_not_depend_on_duckdbs_hash(tmp_path, monkeypatch):
    rows = (f"u{user},i{item},{item // 3}\n" for user in range(20) for item in range(9))
    (tmp_path / "log.csv").write_text("user,item,time\n" + "".join(rows))
    expected, connect = prepared(tmp_path / "log.csv"), sql.duckdb.connect

    def with_another_hash(**options):
        db = connect(**options)
        db.execute("CREATE MACRO hash(x) AS system.main.hash(x || 'salt')")
        return db

    monkeypatch.setattr(sql.duckdb, "connect", with_another_hash)
    found = prepared(tmp_path / "log.csv")
    assert (found.manifest.ties, histories_of(found)) == ("shuffle", histories_of(expected))
    assert item_ids(found) != item_ids(expected)


def test_a_model_of_version_1_that_took_dates_for_seconds_may_have_trained_on_any_target(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,date\nu,a,20240101\nu,b,20240102\nu,c,20240103\n")
    known = known_targets(Trained.unlisted("another", 20240103 * 10**9), prepared(tmp_path / "log.csv"))
    assert {split: flags.tolist() for split, flags in known.items()} == {"valid": [True], "test": [True]}
