"""Runs an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def prefetch(source: Iterator[T], burst: int = 8) -> Generator[T, None, None]:
    """Yields what `source` yields, errors included, while a thread stays one or two bursts ahead.

    Bursts keep the two threads from trading the interpreter lock at every step.
    """
    thread = ThreadPoolExecutor(1, "prefetch")
    try:
        ahead = deque(thread.submit(list, islice(source, size)) for size in (1, burst))
        while ready := ahead.popleft().result():
            ahead.append(thread.submit(list, islice(source, burst)))
            yield from ready
    finally:
        thread.shutdown()  # cancels nothing, since other workers may have begun a burst that needs this one
