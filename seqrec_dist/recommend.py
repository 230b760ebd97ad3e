"""`seqrec recommend run.dir=RUN out=FILE [key=value ...]`"""

import sys
import uuid
from dataclasses import asdict
from typing import Any

from seqrec_dist.cli import Verb
from seqrec_dist.data.settings import SPLIT_KEYS
from seqrec_dist.errors import UserError
from seqrec_dist.launch.guest import process_state_kept

VERB = Verb(
    "recommend",
    "run.dir=RUN out=FILE [key=value ...]",
    "Writes the best k items for each user of the run, or of another log, from their whole history.",
    (
        "run.dir",
        "data",
        "eval.exclude_seen",
        "eval.exclude_types",
        "cluster",
        "out",
        "k",
        "allow",
        "deny",
        "where",
        "trust_code",
    ),
    without=(
        *SPLIT_KEYS,
        "data.min_events",
        "data.targets",
        "data.type_weights",
        "data.weight",
        "data.item_key",
        "data.item_features",
    ),
    meanings={
        "out": "The file for the lists (path or URI). It is Parquet unless it ends in .csv, .tsv, .jsonl or .json, "
        "which may be followed by .gz or .zst. Required.",
        "data.items": "Today's catalog: its new items are recommended too, and `where` reads its columns.",
    },
    uses_run=True,
    implied={"data.split": "none"},
)


@process_state_kept()
def recommend(*arguments: Any, **sections: Any) -> dict[str, Any]:
    """Writes the best k items for each user of the run, or of another log, from their whole history.

    Takes the command's arguments, sections as mappings, and a table of histories. Returns counts of what it wrote.
    """
    given, table = VERB.read(arguments, sections)
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.artifacts.saved_model import SavedModel
    from seqrec_dist.runs.finished import FinishedRun, describe_served, with_current
    from seqrec_dist.serving.formats import output_format

    run = FinishedRun.open(given, table)
    settings = run.settings
    if settings.out is None:
        raise UserError("Say where the lists go, with out=FILE.parquet or out=FILE.csv.")
    out = run.output_file(settings.out)
    # A format that is not written, and a model that is missing or not trusted, are refused before any work.
    output_format(out.name)
    run.served_model()

    from seqrec_dist.data.logs.item_list import read_item_list
    from seqrec_dist.data.logs.source import find_further
    from seqrec_dist.data.seen import check_excluded_types
    from seqrec_dist.launch.launcher import launch
    from seqrec_dist.launch.task import Task
    from seqrec_dist.report.summary import describe_missing_columns
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.serving.items import items_for
    from seqrec_dist.serving.jobs import Recommend, Totals

    lists = (("allow", settings.allow), ("deny", settings.deny))
    allow, deny = (None if value is None else read_item_list(key, value, settings.data) for key, value in lists)
    terminal, beside_out = Terminal(), out.parent / f".{out.name}.{uuid.uuid4().hex}"
    catalog = find_further("items", run.items_path, run.items_table, terminal.say)
    with run.dataset(whole=True, say=terminal.say) as dataset:

        def write_lists(saved: SavedModel) -> Totals:
            terminal.say(describe_served(run.folder.root, saved))
            for line in describe_missing_columns(saved, dataset.manifest):
                terminal.say(line)
            check_excluded_types(settings.eval.exclusion.types, [*dataset.manifest.types, *saved.types])
            table, new = items_for(saved, catalog) if catalog or settings.where else (None, None)
            if new and len(new.ids):
                terminal.say(f"{len(new.ids):,} items are new to the model")
            meeting = table.meeting(settings.where) if table and settings.where else None
            job = Recommend(
                saved, dataset, out, beside_out, settings.k, settings.eval.exclusion, allow, deny, meeting, new
            )
            return launch(Task("seqrec_dist.serving.workers:recommend", job), settings.cluster, terminal.show)

        beside_out.write("")
        try:
            totals = with_current(run.served_model, write_lists)
        finally:
            beside_out.remove()
    terminal.say(f"Wrote {totals.rows:,} rows for {totals.users:,} users to {out} in {totals.seconds:.1f} s")
    if totals.skipped_events:
        terminal.say(
            f"Skipped {totals.skipped_events:,} events with items that the model does not know; "
            f"{totals.popular_users:,} users had no other, and got popular items"
        )
    return asdict(totals)


if __name__ == "__main__":
    VERB.run(recommend, sys.argv[1:])
