"""Shows a run: one progress bar on a terminal, plain lines anywhere else, and a table of metrics at the end."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from seqrec_dist.report.events import EpochEnd, Event, Note, Tick

# Without a terminal, a long epoch gets a line this often.
_QUIET_SECONDS = 30


class Terminal:
    def __init__(self, metric: str = "") -> None:
        # Ids, paths and column names are the user's text, so nothing printed is read as markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._metric, self._best = metric, ""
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
        line = f"epoch {record['epoch']}  loss {record['loss']:.4f}"
        line += f"  {record['targets'] / record['train_seconds']:,.0f} targets/s"
        for protocol, metrics in record["valid"].items():
            line += f"  valid {protocol} {self._metric} {metrics[self._metric]:.4f}"
            if end.improved:
                line, self._best = f"{line} *", f"  best {metrics[self._metric]:.4f}"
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
        elif now - self._last_line > _QUIET_SECONDS:
            self.say(f"epoch {tick.epoch}  step {tick.step:,} of {tick.last_step:,}  {status.replace('≤', 'up to ')}")

    def metrics(self, metrics: dict[str, Any]) -> None:
        """A row per metric, so that any number of cut-offs fits the screen."""
        columns = {"valid": metrics["valid"], "test": metrics["test"]} | {
            f"{name} (test)": values for name, values in metrics["baselines"].items()
        }
        table = Table("protocol", "metric", box=box.SIMPLE_HEAD if self._console.is_terminal else None)
        for title in columns:
            table.add_column(title, justify="right")
        for protocol, values in (metrics["test"] or metrics["valid"]).items():
            for row, name in enumerate(values):
                style = ",d" if name == "users" else ".4f"
                cells = [format(column[protocol][name], style) if column else "" for column in columns.values()]
                table.add_row("" if row else protocol, name, *cells, end_section=name == "users")
        if table.rows:
            self._console.print(table)
