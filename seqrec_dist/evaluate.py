"""`seqrec evaluate run.dir=RUN [key=value ...]`"""

import sys
from typing import Any

from seqrec_dist.cli import Verb
from seqrec_dist.launch.guest import process_state_kept

VERB = Verb(
    "evaluate",
    "run.dir=RUN [key=value ...]",
    "Evaluates a run's model by any protocol, on its own data or a newer log, and compares it with another run.",
    ("run.dir", "data", "eval", "cluster", "out", "compare", "trust_code"),
    without=("eval.every_epochs", "data.items", "data.item_key", "data.item_features"),
    meanings={
        "out": "The JSON file for the metrics (path or URI). Default: evaluation.json in the run.",
        "eval.protocols": "full ranks the catalog; sampledN ranks N uniform negatives, and popularN ranks N drawn by "
        "popularity. Cohorts are printed for the first.",
        "eval.metric": "The metric whose interval, cohorts and comparison are printed: hr@K, ndcg@K or mrr.",
        "eval.max_users": "The size of one fixed sample of users for validation, test and baselines; null is all.",
        "eval.valid_after": "Validate only on targets after this ISO date; null is on all.",
    },
    uses_run=True,
)


@process_state_kept()
def evaluate(*arguments: Any, **sections: Any) -> dict[str, Any]:
    """Evaluates a run's model by any protocol, on its own data or a newer log, and compares it with another run.

    Takes the command's arguments, sections as mappings, and a table as the log. Returns what it writes to `out`.
    """
    given, table = VERB.read(arguments, sections)
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.runs.evaluating import evaluate_run
    from seqrec_dist.runs.finished import FinishedRun

    run = FinishedRun.open(given, table)
    out = run.output_file(run.settings.out) if run.settings.out else run.folder.evaluation
    terminal = Terminal(run.settings.eval.metric)
    assessment = evaluate_run(run, terminal)
    metrics: dict[str, Any] = assessment.to_json()
    out.write_json(metrics)
    terminal.metrics(assessment)
    terminal.analyses(assessment)
    terminal.say(f"Metrics: {out}")
    return metrics


if __name__ == "__main__":
    VERB.run(evaluate, sys.argv[1:])
