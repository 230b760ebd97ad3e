"""Leaves the caller's process as it was, since a verb may run in a notebook or within another program."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def process_state_kept() -> Iterator[None]:
    """Undoes what libraries do to the environment, the exception hook and Python's random numbers."""
    variables, hook, generator = dict(os.environ), sys.excepthook, random.getstate()
    try:
        yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in variables.items() if os.environ.get(name) != value})
        sys.excepthook = hook
        random.setstate(generator)
