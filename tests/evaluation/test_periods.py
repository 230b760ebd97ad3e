"""Held-out periods, against ir-measures on what pandas makes of the raw log."""

import ir_measures
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqrec_dist
from seqrec_dist.data.loading.view import View
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.evaluation import rounds
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.metrics import in_one_list
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import TARGETS, EvalSettings
from seqrec_dist.prepare import prepare
from tests.evaluation.test_evaluator import Vectors, vectors
from tests.shops import DAY, START, shop_log
from tests.support import TINY, assert_same_run, item_ids

VALID_CUT, CUT = START + 26 * DAY, START + 33 * DAY
CUTS = ("data.split=time", f"data.valid_cut={VALID_CUT}", f"data.cut={CUT}")
MEASURES = {"ndcg": ir_measures.nDCG, "hr": ir_measures.Success}
OF_SETS = {"recall": ir_measures.R, "precision": ir_measures.P, "map": ir_measures.AP}


@pytest.fixture(scope="module")
def log():
    log = shop_log(users=120, items=60).drop_duplicates(["user", "item", "time", "event"])
    return log.assign(item=log.item.where((log.time < CUT) | (log.index % 9 > 0), "new" + log.item))


@pytest.fixture(scope="module")
def dataset(log, tmp_path_factory):
    return prepare(log, *CUTS, "data.targets=[cart,purchase]", out=tmp_path_factory.mktemp("periods"))


def ranked(group, dataset, split, targets):
    settings = EvalSettings(targets=targets, exclude_seen=False, exclude_types=["purchase"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "ROUND_USERS", 31)
        patch.setattr(rounds, "_ROUND_EVENTS", 400)
        asked = Rounds(View.own(dataset), split, ["full", "sampled5"], settings, group)
        return rank_all(ModelRanker(Vectors(*vectors(items=dataset.manifest.items), group)), asked).summary([1, 3, 10])


def outside_metrics(log, ids, start, stop, targets):
    (queries, keys), relevant, run, users = vectors(items=len(ids)), {}, {}, set()
    for user, events in log[log.time < stop].groupby("user"):
        events = events.reset_index()
        wanted = events.index[(events.time >= start) & (events.event != "view") & (events.index > 0)]
        earlier = int((events.time < start).sum())
        if len(wanted) and (earlier or targets == "each"):
            lists = {"all": [(earlier, wanted)], "first": [(wanted[0], wanted[:1])]}
            for end, places in lists.get(targets, [(place, [place]) for place in wanted]):
                before, name = events[:end], f"{user} {end}"
                known = [ids.index(item) for item in before.item if item in ids]
                scores = (keys @ queries[(known[-1] + len(known)) % len(ids)]).tolist() if known else []
                bought = set(before.item[before.event == "purchase"])
                run[name] = {i: s for i, s in zip(ids, scores, strict=False) if i not in bought} | {"nothing": -1e9}
                relevant[name] = dict.fromkeys(events.item[places], 1)
                users.add(user)
    kinds = MEASURES | (OF_SETS if targets == "all" else {})
    names = {f"{name}@{k}": kind @ k for name, kind in kinds.items() for k in (1, 3, 10)} | {"mrr": ir_measures.RR}
    values = ir_measures.pytrec_eval.calc_aggregate(names.values(), relevant, run)
    counts = {"users": len(users)} | ({} if targets == "first" else {"targets": sum(map(len, relevant.values()))})
    return {name: values[measure] for name, measure in names.items()} | counts


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize(("split", "start", "stop"), [("valid", VALID_CUT, CUT), ("test", CUT, 2 * CUT)])
def test_metrics_equal_an_outside_librarys_on_one_and_two_workers(workers, log, dataset, split, start, stop, targets):
    (alone,) = workers.run(1, ranked, dataset, split, targets)
    assert alone["full"] == pytest.approx(outside_metrics(log, item_ids(dataset), start, stop, targets))
    assert workers.run(2, ranked, dataset, split, targets) == [alone] * 2


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=8), min_size=1, max_size=4))
def test_targets_that_tie_take_the_last_places_of_their_tie_in_one_list(lists):
    users, among_all, among_others, expected = [], [], [], []
    for user, items in enumerate(lists):
        ordered = sorted(items, key=lambda item: (-item[0], item[1]))
        for place, (score, is_target) in enumerate(ordered, 1):
            if is_target:
                users.append(user)
                expected.append(place)
                among_all.append(sum(other >= score for other, _ in items))
                among_others.append(1 + sum(other >= score and not target for other, target in items))
    for ranks, among_each_other in ((among_all, True), (among_others, False)):
        assert in_one_list(np.array(ranks, float), np.array(users, int), among_each_other).tolist() == expected


def test_relative_cuts_count_back_from_the_logs_end(tmp_path):
    log = pd.DataFrame({"user": np.arange(100) % 3, "item": np.arange(100) % 7, "time": START + DAY * np.arange(100)})
    for cuts, days in ((("-2w", "-168h"), (85, 92)), (("-25%", "-10%"), (75, 90))):
        manifest = prepare(log, data={"split": "time", "valid_cut": cuts[0], "cut": cuts[1]}, out=tmp_path).manifest
        assert [manifest.valid_cut, manifest.cut] == [(START + day * DAY) * 10**9 for day in days]
    with pytest.raises(UserError, match=r"must lie before data\.cut"):
        prepare(log, "data.split=time", "data.valid_cut=-7d", "data.cut=-7d", out=tmp_path)


def test_sessions_that_start_after_the_cut_are_tested_from_their_own_first_events(tmp_path):
    sessions = np.repeat(np.arange(60), 4)
    log = pd.DataFrame({"session_id": sessions, "item": np.arange(240) % 9, "time": START + 100 * np.arange(240)})
    run = seqrec_dist.fit(log, *TINY, split="time", cut=START + 100 * 200, dir=tmp_path / "run")
    assert (run.metrics["test"]["full"]["users"], run.metrics["test"]["full"]["targets"]) == (10, 30)
    with pytest.raises(UserError, match=r"set eval\.targets=each"):
        evaluate(run={"dir": run}, eval={"targets": "all"})


def test_nothing_from_the_cut_on_informs_the_tested_model(log, tmp_path):
    later = log.time >= CUT
    other = log.assign(
        item=log.item.mask(later, "i1"), device=log.device.mask(later, "tv"), price=log.price.mask(later, 1e6)
    )
    for name, events in (("run", log), ("other", other)):
        arguments = (*TINY, *CUTS, "data.event_features=[device,price]", "model.time_gaps=true", "eval.targets=all")
        seqrec_dist.fit(events, *arguments, dir=tmp_path / name)
    assert_same_run(tmp_path / "run", tmp_path / "other")
    ours, theirs = (seqrec_dist.load(tmp_path / name).recommend([["i3", "i4"]])[0] for name in ("run", "other"))
    assert ours.scores == theirs.scores


def test_own_files_and_frames_split_as_the_cuts_do(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The test file repeats the events before it, as many do.
    parts = {"train": log[log.time < VALID_CUT], "valid": log[log.time.between(VALID_CUT, CUT - 1)], "test": log}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)
    arguments = (*TINY, "eval.targets=each", "train.refit=true")
    expected = seqrec_dist.fit(log, *arguments, *CUTS, dir="cuts")
    frames = seqrec_dist.fit(parts["train"], *arguments, valid=parts["valid"], test=parts["test"], dir="frames")
    files = seqrec_dist.fit("train.csv", *arguments, valid_path="valid.csv", test_path="test.csv", dir="files")
    for run in (frames, files):
        assert run.metrics == expected.metrics == evaluate(run={"dir": run})
        assert sorted(seqrec_dist.load(run).item_ids) == sorted(set(log.item))
    with pytest.raises(UserError, match=r"out=.* would change"):
        evaluate("run.dir=files", "out=test.csv")


def test_own_files_without_times_follow_each_other_and_must_not_repeat_the_history(tmp_path):
    train, test = (
        pd.DataFrame({"user": [1, 1, 1, 2, 2], "item": [1, 2, 3, 3, 1]}),
        pd.DataFrame({"user": [1], "item": [4]}),
    )
    manifest = prepare(train, data={"test_path": test}, out=tmp_path / "data").manifest
    assert [manifest.users_in(split) for split in ("train", "valid", "test")] == [2, 1, 1]
    with pytest.raises(UserError, match="training events again"):
        prepare(train, data={"test_path": pd.concat([train, test, test.assign(user=2)])}, out=tmp_path / "again")
    with pytest.raises(UserError, match=r"set eval\.targets=each"):
        seqrec_dist.fit(train, "eval.targets=all", test=train.assign(user=9), dir=tmp_path / "sessions")
    with pytest.raises(UserError, match="has times in time"):
        prepare(train, data={"test_path": test.assign(time=5)}, out=tmp_path / "timed")
