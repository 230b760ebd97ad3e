"""Runs an iterator ahead of its consumer."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def prefetch(source: Iterator[T]) -> Generator[T, None, None]:
    """Yields what `source` yields, errors included, while a thread makes the next.

    Closing waits for that one, since other workers may be making theirs and need this one's collectives.
    """
    with ThreadPoolExecutor(1, "prefetch") as thread:
        ahead = thread.submit(list, islice(source, 1))
        while ready := ahead.result():
            ahead = thread.submit(list, islice(source, 1))
            yield ready.pop()
