"""The command line: `seqrec VERB`, each verb's settings and `--help`, and errors without a traceback."""

import importlib
import os
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seqrec_dist import __version__
from seqrec_dist.config.given import Given, read_given, split_table, with_further_tables
from seqrec_dist.config.recipes import recipe_names
from seqrec_dist.config.schema import ENTRIES, Values, compose, entry_of, values_of
from seqrec_dist.data.settings import Tables
from seqrec_dist.errors import Stopped, UserError

VERBS = ("prepare", "train", "tune", "evaluate", "recommend", "export")
# The keys and sections of a recipe for training.
TRAINING = ("data", "run", "model", "loss", "train", "checkpoint", "eval", "cluster", "trust_code")
# The help for the keys that all verbs which use a finished run have in common.
_OF_A_RUN = {
    "run.dir": "The run whose model is used (path or URI). Required.",
    "data.path": "Other histories than the run's: a raw log (file, folder, glob or URI) or a prepared dataset.",
    "cluster.workers": "Number of workers, which share the table. Default: one per GPU, else one.",
    "eval.exclude_seen": "Whether a user's earlier items are ruled out.",
    "eval.exclude_types": "Where seen items are allowed, the event types whose items are ruled out all the same.",
    "trust_code": "Whether to import the encoder that a saved model names by import path. Importing runs its code.",
}
# EX_TEMPFAIL: the run is saved but not finished, so a script must not carry on as if it were.
STOPPED = 75
_WIDTH = 79


@dataclass(frozen=True)
class Verb:
    """What a verb takes, which decides both its help and what it refuses.

    keys: the keys and whole sections that it reads, and `without` the exceptions within those sections.
    meanings: the help for keys that mean something else here than in `train`.
    uses_run: whether it opens a finished run, whose settings are its defaults.
    implied: values that it does not read, but that say what it does anyway.
    """

    name: str
    arguments: str
    summary: str
    keys: Sequence[str]
    without: Sequence[str] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)
    uses_run: bool = False
    implied: Values = field(default_factory=dict)

    def takes(self, key: str) -> bool:
        return (key in self.keys or key.partition(".")[0] in self.keys) and entry_of(key).key not in self.without

    def read(self, arguments: Sequence[Any], sections: Mapping[str, Any]) -> tuple[Given, Any]:
        """What was given, and the table among the arguments. A value that the verb would ignore is refused.

        A default is never refused, nor is what a run wrote. A recipe for training also serves the other verbs.
        """
        table, words = split_table(arguments)
        table, sections = with_further_tables(table, sections)
        given = read_given(words, sections)
        if table is not None and not self.takes("data.path"):
            raise UserError(f"{self.name} takes no table.")
        if Tables.of(table).items is not None and not self.takes("data.items"):
            raise UserError(f"{self.name} does not take data.items; --help lists what it takes.")
        values = values_of(compose(given.values))
        for key in given.stated:
            of_a_recipe = key not in given.arguments and key.partition(".")[0] in TRAINING
            harmless = values.get(key) in (default := entry_of(key).default, self.implied.get(key, default))
            if not (self.takes(key) or of_a_recipe or harmless):
                raise UserError(f"{self.name} does not take {key}; --help lists what it takes.")
        recipe = replace(given.recipe, values=self._taken(given.recipe.values))
        return Given(recipe, self._taken(given.arguments)), table

    def _taken(self, values: Values) -> Values:
        return {key: value for key, value in values.items() if self.takes(key)}

    def help(self) -> str:
        lines = [f"usage: seqrec {self.name} {self.arguments}", "", *_wrapped(self.summary)]
        if not self.uses_run:
            lines += ["", *_wrapped(f"RECIPE is a YAML file or one of: {', '.join(recipe_names())}. Arguments win.")]
        section, meanings = None, {**(_OF_A_RUN if self.uses_run else {}), **self.meanings}
        for key, entry in ENTRIES.items():
            if self.takes(key):
                lines += [] if key.rpartition(".")[0] == section else [""]
                section = key.rpartition(".")[0]
                shown = "(the run's)" if self.uses_run and section in ("data", "eval") else entry.shown
                lines += [f"  {key}={shown}", *_wrapped(meanings.get(key, entry.option.explained), indent=6)]
        return "\n".join(lines)

    def run(self, function: Callable[..., object], arguments: Sequence[str]) -> None:
        """Calls the verb's `function` as a command does, and exits with the status of an error or a stop."""
        if {"--help", "-h"} & set(arguments):
            print(self.help())
            return
        try:
            function(*arguments)
        except (UserError, OSError) as error:
            sys.exit(f"error: {error}")
        except Stopped as stop:
            print(stop)
            sys.exit(STOPPED)
        except KeyboardInterrupt:
            sys.exit(130)


def main() -> None:
    """The console command. `seqrec VERB ...` is `python -m seqrec_dist.VERB ...`."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(f"seqrec {__version__}")
    elif name in ("--help", "-h"):
        print(_overview())
    elif name in VERBS:
        module = importlib.import_module(f"seqrec_dist.{name}")
        # As under `python -m`, a user's encoder may lie in the current folder. Last, it hides no installed package.
        sys.path += [] if sys.flags.safe_path else [os.getcwd()]
        module.VERB.run(getattr(module, name), arguments)
    else:
        sys.exit(f"error: {name} is not a verb. The verbs are: {', '.join(VERBS)}.")


def _overview() -> str:
    lines = ["usage: seqrec VERB [RECIPE] [key=value ...]", ""]
    for name in VERBS:
        summary = importlib.import_module(f"seqrec_dist.{name}").VERB.summary
        lines.append(textwrap.fill(summary, _WIDTH, initial_indent=f"  {name:11}", subsequent_indent=" " * 13))
    return "\n".join([*lines, "", "seqrec VERB --help lists a verb's settings, and seqrec --version the version."])


def _wrapped(text: str, indent: int = 0) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)
