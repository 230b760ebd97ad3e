"""Shows a run: one progress bar on a terminal, plain lines anywhere else, and a table of metrics at the end."""

import time
from datetime import timedelta
from itertools import zip_longest
from types import TracebackType
from typing import Self

from rich import box
from rich.console import Console
from rich.control import Control
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from seqrec_dist.distributed.messages import EpochEnd, Event, Note, Tick
from seqrec_dist.evaluation.results import Assessment, Cohorts
from seqrec_dist.report.summary import describe_new_items, describe_repeats, describe_winning_baseline

# Without a terminal, a long epoch gets a line this often.
_QUIET_SECONDS = 30


class Terminal:
    def __init__(self, metric: str = "") -> None:
        # Ids, paths and column names are the user's text, so nothing printed is read as markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._metric = metric
        self._best = ""
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
            expand=True,
        )
        self._first_tick: tuple[float, int] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar.tasks:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text)
        self._last_line = time.monotonic()

    def show(self, event: Event) -> None:
        match event:
            case Note(text):
                self.say(text)
            case Tick():
                self._tick(event)
            case EpochEnd():
                self._epoch_end(event)

    def _epoch_end(self, end: EpochEnd) -> None:
        record = end.record
        line = f"epoch {record.epoch}  loss {record.loss:.4f}"
        line += f"  {record.targets_per_second:,.0f} targets/s"
        for protocol, metrics in record.valid.items():
            line += f"  valid {protocol} {self._metric} {metrics[self._metric]:.4f}"
            if end.improved:
                line = f"{line} *"
                self._best = f"  best {metrics[self._metric]:.4f}"
        if not self._console.is_interactive:
            self.say(line)

    def _tick(self, tick: Tick) -> None:
        now = time.monotonic()
        since, first_step = self._first_tick = self._first_tick or (now, tick.step)
        status = f"loss {tick.loss:.4f}{self._best}  {tick.targets_per_second:,.0f} targets/s"
        if tick.step > first_step:
            left = (tick.last_step - tick.step) * (now - since) / (tick.step - first_step)
            status += f"  ≤{timedelta(seconds=round(left))} left"  # early stopping may end it sooner
        if self._console.is_interactive:
            if not self._bar.tasks:
                self._bar.add_task("", status="")
                self._bar.start()
            self._bar.update(
                self._bar.task_ids[0],
                description=f"epoch {tick.epoch}",
                completed=tick.step,
                total=tick.last_step,
                status=status,
                refresh=True,
            )
            # At the end of the line, the echo of Ctrl-C would wrap and leave this bar behind.
            self._console.control(Control.move_to_column(0))
        elif now - self._last_line > _QUIET_SECONDS:
            self.say(f"epoch {tick.epoch}  step {tick.step:,} of {tick.last_step:,}  {status.replace('≤', 'up to ')}")

    def metrics(self, assessment: Assessment) -> None:
        """Prints the metrics in a table with a row for each, so that any number of cut-offs fits the screen."""
        columns = {"valid": assessment.valid, "test": assessment.test} | assessment.baselines
        rows = [
            [
                "" if row else protocol,
                name,
                *(
                    format(c[protocol][name], ",d" if name in ("users", "targets") else ".4f") if c else ""
                    for c in columns.values()
                ),
            ]
            for protocol, values in (assessment.test or assessment.valid).items()
            for row, name in enumerate(values)
        ]
        self._table(["protocol", "metric", *columns], rows)
        if assessment.repeat_share is not None:
            self.say(describe_repeats(assessment))
        if found := assessment.analyses:
            self._cohorts(assessment, found.by_kind)
        if new_items := describe_new_items(assessment, self._metric):
            self.say(new_items)
        if verdict := describe_winning_baseline(assessment, self._metric):
            self.say(verdict)

    def analyses(self, assessment: Assessment) -> None:
        """Prints the chosen metric by cohort, and beside a second run if there is one."""
        assert assessment.analyses is not None
        found, metric, protocol = assessment.analyses, self._metric, next(iter(assessment.test))
        low, high = found.intervals[protocol][metric]
        self.say(f"\nTest {protocol} {metric}: {low:.4f} to {high:.4f} (95% interval)")
        if coverage := found.coverage:
            self.say(f"The top {coverage.k} cover {coverage.share:.1%} of the catalog")
        self._cohorts(assessment, found.by_events)
        for protocol, compared in (assessment.comparison or {}).items():
            result = compared[metric]
            conclusion = (
                f"this run is {'better' if result.difference > 0 else 'worse'}" if result.real else "no real difference"
            )
            low, high = result.interval
            self.say(
                f"{protocol} {metric} differs from the other run's by {result.difference:+.4f} "
                f"({low:+.4f} to {high:+.4f}, p = {result.p:.2g}): {conclusion}"
            )

    def _cohorts(self, assessment: Assessment, tables: dict[str, Cohorts]) -> None:
        """Prints the chosen metric under the first protocol."""
        metric, protocol = self._metric, next(iter(assessment.test))
        for title, cohorts in tables.items():
            rows = [
                [
                    cohort,
                    f"{values[protocol]['users']:,}",
                    *(f"{c[cohort][protocol][metric]:.4f}" for c in cohorts.values()),
                ]
                for cohort, values in cohorts["model"].items()
            ]
            self._table([f"{metric} by {title}", "users", *cohorts], rows)

    def _table(self, titles: list[str], rows: list[list[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD if self._console.is_terminal else None, collapse_padding=len(titles) > 7)
        for index, title in enumerate(titles):
            table.add_column(title, justify="left" if index == 0 or title == "metric" else "right")
        for row, following in zip_longest(rows, rows[1:]):
            table.add_row(*row, end_section=bool(following and following[0]) and titles[0] == "protocol")
        if rows:
            self._console.print(table)
