"""What the workers of `recommend` and `evaluate` do with a saved model."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_dist.artifacts.saved_model import INDEX
from seqrec_dist.artifacts.shared_storage import require_files
from seqrec_dist.artifacts.weights import load_scorer, view_of
from seqrec_dist.core.event_columns import TYPES
from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.catalog import UNKNOWN_ITEM, find_ids, id_texts
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.distributed.messages import Link, Note
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation import analyses
from seqrec_dist.evaluation.assessment import assess, validate
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.results import Assessment
from seqrec_dist.evaluation.rounds import ROUND_USERS, Rounds
from seqrec_dist.evaluation.trends import blind_to
from seqrec_dist.serving.jobs import Evaluate, Recommend, Totals
from seqrec_dist.serving.lists import allowed_items, make_lists, popularity
from seqrec_dist.serving.output import as_table, open_output

# The most recommendations that are in memory at a time.
_ROUND_ROWS = 2**20
_QUIET_SECONDS = 15


def evaluate(job: Evaluate, group: Group, link: Link) -> Assessment:
    files = {"run.dir": job.saved.folder / INDEX, "data.path": job.dataset.catalog.file}
    require_files(files | ({"compare": job.other.folder / INDEX} if job.other else {}), group)
    view, loaded = view_of(job.saved, job.dataset, job.known), load_scorer(job.saved, group)
    valid = validate(blind_to(loaded, view, "valid", job.saved.counted_until), view, job.settings)
    scorer = blind_to(loaded, view, "test", job.saved.counted_until)
    assessment, ranks = assess(scorer, view, job.settings, job.saved.origin.step, valid)
    if job.other:
        view, loaded = view_of(job.other, job.dataset, job.known), load_scorer(job.other, group)
        scorer = blind_to(loaded, view, "test", job.other.counted_until)
        rounds = Rounds(view, "test", job.settings.protocols, job.settings, group, scorer.columns)
        theirs = rank_all(ModelRanker(scorer), rounds)
        assessment = replace(assessment, comparison=analyses.compare(ranks, theirs, job.settings.all_cutoffs))
    return assessment


def recommend(job: Recommend, group: Group, link: Link) -> Totals:
    files = {"run.dir": job.saved.folder / INDEX, "data.path": job.dataset.catalog.file, "out": job.beside_out}
    require_files(files, group)
    scorer = load_scorer(job.saved, group, job.new_items.vectors if job.new_items else None)
    started = told = time.monotonic()
    ids, counts = job.saved.catalog.ids(), popularity(scorer, job.saved.catalog)
    view = view_of(job.saved, job.dataset, {})
    if job.new_items:
        ids = pa.concat_arrays([ids, job.new_items.ids])
        view = View.through(job.saved.catalog, job.dataset, {}, ids)
    allow, deny = (_listed(*given, ids, link) for given in (("allow", job.allow), ("deny", job.deny)))
    allowed = allowed_items(len(ids), allow, deny, job.meeting)
    if allowed is not None and not allowed.any():
        raise UserError(f"{'' if job.meeting is None else 'where, '}allow and deny leave no item that the model knows.")

    reader, totals = Reader(job.dataset, None, [*scorer.columns, TYPES]), Counter[str]()
    size = max(min(ROUND_USERS, _ROUND_ROWS // (min(job.k, len(ids)) * group.size)), group.size)
    with ExitStack() as cleanup:
        append = cleanup.enter_context(open_output(job.out)) if group.leads else None
        for start in range(0, len(reader), size):
            users = np.arange(start, min(start + size, len(reader)))
            stored = reader.take(np.array_split(users, group.size)[group.rank])
            histories, codings = view.renumber(stored.items), job.dataset.manifest.codings
            lists = make_lists(scorer, histories, codings, job.k, job.exclusion, allowed, counts)
            user_ids = pa.concat_arrays([part for part in group.gather(stored.user_ids) if part is not None])
            if append:
                append(table := as_table(lists, user_ids, ids))
                totals.update(users=len(users), rows=len(table))
                totals.update(popular_users=int(lists.popular.sum()), skipped_events=int(lists.skipped.sum()))
            if time.monotonic() - told > _QUIET_SECONDS:
                told = time.monotonic()
                link.send(Note(f"{users[-1] + 1:,} of {len(reader):,} users"))
        if totals["popular_users"] == len(reader):
            raise UserError(
                f"The model knows none of this log's items; its own ids look like {ids[0]}. Check data.item."
            )
    return Totals(seconds=time.monotonic() - started, **totals)


def _listed(key: str, given: pa.Array | None, ids: pa.Array, link: Link) -> Ints | None:
    """The numbers of the items that a list names. One whose entries only contain items was misread, and is refused."""
    if given is None:
        return None
    if len(unknown := given.filter(find_ids(given, ids) == UNKNOWN_ITEM)):
        words = pc.split_pattern_regex(id_texts(unknown), r"[\s,;|'\"\[\]()]+")
        holders = np.unique(words.value_parent_indices().to_numpy()[find_ids(words.flatten(), ids) != UNKNOWN_ITEM])
        if 2 * len(holders) > len(given):
            raise UserError(
                f"The entries of {key}, such as {unknown[holders[0]].as_py()!r}, are not items but contain some. "
                "Give an id per line, or a table with a column named item_id."
            )
        link.send(Note(f"{len(unknown):,} of {len(given):,} items in {key} are not the model's, such as {unknown[0]}"))
    return np.flatnonzero(find_ids(ids, given) != UNKNOWN_ITEM)
