"""The command line that every verb shares: `--help`, and errors without a traceback."""

import sys
import textwrap
from collections.abc import Callable, Sequence

from seqrec_dist.config.schema import Settings, entries, recipe_names
from seqrec_dist.errors import Stopped, UserError

# EX_TEMPFAIL: the run is saved but not finished, so a script must not carry on as if it were.
STOPPED = 75


def main(verb: Callable[..., object], sections: Sequence[str]) -> None:
    """Calls `verb` with the process's arguments. `sections` are the keys that its help lists."""
    arguments = sys.argv[1:]
    if {"--help", "-h"} & set(arguments):
        print(help_text(verb, sections))
        return
    try:
        verb(*arguments)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except Stopped as stop:
        print(stop)
        sys.exit(STOPPED)
    except KeyboardInterrupt:
        sys.exit(130)


def help_text(verb: Callable[..., object], sections: Sequence[str]) -> str:
    lines = [
        f"usage: python -m seqrec_dist.{verb.__name__} [RECIPE] [key=value ...]\n",
        f"{(verb.__doc__ or '').splitlines()[0]}\n",
        "Defaults come from the run's config.yaml, except those of cluster.\n"
        if "run.dir" in sections
        else f"RECIPE is a YAML file or one of: {', '.join(recipe_names())}.\n",
    ]
    for entry in entries(Settings()):
        if entry.key in sections or entry.key.partition(".")[0] in sections:
            lines.append(f"  {entry.key}={entry.shown}")
            lines += textwrap.wrap(entry.option.explained, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
