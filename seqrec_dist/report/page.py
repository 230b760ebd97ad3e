"""`report.html`: one page with no script and no outside file."""

from collections.abc import Collection, Iterable, Sequence
from html import escape
from itertools import zip_longest
from statistics import median

from seqrec_dist.data.seen import Exclusion
from seqrec_dist.distributed.messages import EpochRecord
from seqrec_dist.evaluation.results import Analyses, Assessment, Example
from seqrec_dist.report.charts import bar_chart, line_chart
from seqrec_dist.report.summary import describe_new_items, describe_repeats, describe_winning_baseline

_STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#1c2430, #e3e7ec); --soft: light-dark(#5c6673, #9aa4b1);
  --rule: light-dark(#dfe3e8, #39414c) }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 1080px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h1, li { overflow-wrap: anywhere } h2 { margin-top: 2rem } p { color: var(--soft) }
.lead { font-size: 1.15rem; color: var(--ink) }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)); gap: 1.5rem }
.grid > div, pre { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 14px;
  font-variant-numeric: tabular-nums; white-space: nowrap }
caption, figcaption { font-weight: 600; text-align: left }
th, td { padding: .2rem .35rem; text-align: right; border-bottom: 1px solid var(--rule) }
tr > :first-child { text-align: left } th { color: var(--soft); font-weight: 500 }
.examples th, .examples td { text-align: left; white-space: normal; overflow-wrap: anywhere; vertical-align: top }
td.best { font-weight: 600 }
figure { margin: 0 } figcaption span { font-weight: 400; font-size: 13px; margin-left: .8rem; white-space: nowrap }
i { display: inline-block; width: .7em; height: .7em; margin-right: .3em }
text { font-size: 12px; fill: var(--soft) } .small text { font-size: 9.5px } line { stroke: var(--rule) }
polyline { fill: none; stroke: #2f6fde; stroke-width: 2 } circle { fill: #e8833a }
.s0 { fill: #2f6fde; background: #2f6fde } .s1 { fill: #9aa4b1; background: #9aa4b1 }
.s2 { fill: #e8833a; background: #e8833a } .s3 { fill: #3aa675; background: #3aa675 }
.s4 { fill: #a266c9; background: #a266c9 } .s5 { fill: #c9b037; background: #c9b037 }
"""


def render_page(
    title: str, metric: str, assessment: Assessment, history: list[EpochRecord], data: str, settings: str
) -> str:
    """The page as HTML.

    `metric` is the one that chose the model. `data` is the dataset's summary, and `settings` the YAML.
    """
    sections = [f"<h1>{escape(title)}</h1>"]
    if found := assessment.analyses:
        sections += [_lead(metric, assessment, found), *_metric_tables(assessment, found), *_cohorts(metric, found)]
        sections += _examples(found.examples) if found.examples else []
    sections += _curves(metric, assessment.step, history)
    sections += ["<h2>Data</h2><ul>", *(f"<li>{escape(line)}</li>" for line in data.splitlines()), "</ul>"]
    sections.append(f"<h2>Settings</h2><pre>{escape(settings)}</pre>")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{escape(title)}</title><style>{_STYLE}</style><body>{''.join(sections)}</body></html>\n"
    )


def _lead(metric: str, assessment: Assessment, analyses: Analyses) -> str:
    protocol, test = next(iter(assessment.test.items()))
    rivals = ", ".join(f"{values[protocol][metric]:.4f} for {name}" for name, values in assessment.baselines.items())
    text = (
        f"Test {metric} is {test[metric]:.4f} ({protocol}, {test['users']:,} users){rivals and ', against '}{rivals}."
    )
    if verdict := describe_winning_baseline(assessment, metric):
        text = f"{verdict}. {text}"
    if coverage := analyses.coverage:
        text += f" These users' top {coverage.k} cover {coverage.share:.1%} of the catalog."
    if assessment.repeat_share is not None:
        text += f" {describe_repeats(assessment)}."
    if new_items := describe_new_items(assessment, metric):
        text += f" {new_items}."
    return f'<p class="lead">{escape(text)}</p>'


def _row(tag: str, cells: Iterable[str], best: Collection[int] = ()) -> str:
    """A table's row, in which the cells at the places `best` are bold."""
    starts = dict.fromkeys(best, f'<{tag} class="best">')
    return (
        "<tr>"
        + "".join(f"{starts.get(at, f'<{tag}>')}{escape(cell)}</{tag}>" for at, cell in enumerate(cells))
        + "</tr>"
    )


def _grid(cells: Sequence[str]) -> str:
    return f'<div class="grid">{"".join(cells)}</div>'


def _metric_tables(assessment: Assessment, analyses: Analyses) -> list[str]:
    tables, others = [], assessment.baselines | ({"valid": assessment.valid} if assessment.valid else {})
    for protocol, intervals in analyses.intervals.items():
        rows = [_row("th", ["", "test", "95% interval", *others])]
        for name, (low, high) in intervals.items():
            beside = (f"{values[protocol][name]:.4f}" for values in others.values())
            tested = {1: assessment.test} | dict(enumerate(assessment.baselines.values(), 3))
            figures = {place: values[protocol][name] for place, values in tested.items()}
            best = [place for place, figure in figures.items() if figure == max(figures.values())]
            rows.append(_row("td", [name, f"{figures[1]:.4f}", f"{low:.4f} to {high:.4f}", *beside], best))
        tables.append(f"<div><table><caption>{escape(protocol)}</caption>{''.join(rows)}</table></div>")
    seen = escape(str(Exclusion(bool(assessment.exclude_seen), assessment.exclude_types or [])))
    note = f"Baselines are on the test split, and the best there is bold. Seen items are {seen}. "
    note += "Intervals cover the choice of users, not of seeds."
    return ["<h2>Metrics</h2>", f"<p>{note}</p>", _grid(tables)]


def _cohorts(metric: str, analyses: Analyses) -> list[str]:
    protocol, charts = next(iter(analyses.intervals)), []
    for title, found in (analyses.by_kind | analyses.by_events).items():
        sizes = {cohort: int(values[protocol]["users"]) for cohort, values in found["model"].items()}
        series = {who: [values[protocol][metric] for values in cohorts.values()] for who, cohorts in found.items()}
        charts.append(bar_chart(f"{metric} by {title}", f"{title} (below: users)", sizes, series))
    note = f"Test split, {escape(protocol)}. A user's and a target's events are those in training."
    return ["<h2>Cohorts</h2>", f"<p>{note}</p>", _grid(charts)]


def _examples(examples: list[Example]) -> list[str]:
    rows = [_row("th", ["latest events", "what followed", "the model's list"])]
    for example in examples:
        events = (f"{item} ({kind})" if kind else item for item, kind in zip_longest(example.history, example.types))
        listed = (f"<b>{escape(item)}</b>" if item in example.targets else escape(item) for item in example.listed)
        cells = (escape(", ".join(events)), escape(", ".join(example.targets)), ", ".join(listed))
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    note = "Some tested users, taken at random. Hits are bold."
    return ["<h2>Examples</h2>", f"<p>{note}</p>", f'<table class="examples">{"".join(rows)}</table>']


def _curves(metric: str, step: int, history: list[EpochRecord]) -> list[str]:
    chosen = next((record.epoch for record in history if record.step == step), None)
    valid = {r.epoch: values[metric] for r in history for values in r.valid.values()}
    speed = {r.epoch: r.targets_per_second for r in history}
    charts = [
        line_chart("Loss per target", {r.epoch: r.loss for r in history}, chosen),
        line_chart(f"Validation {metric}", valid, chosen),
        line_chart("Targets per second", speed, from_zero=True),
    ]
    seconds = sum(record.train_seconds for record in history)
    note = (
        f"{len(history)} epochs in {seconds:,.0f} s of training, at {median(speed.values()):,.0f} targets per second."
    )
    return ["<h2>Training</h2>", f"<p>{note} The dot marks the saved model.</p>", _grid(charts)]
