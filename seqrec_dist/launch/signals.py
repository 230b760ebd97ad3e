"""Turns SIGTERM and Ctrl-C into a request to save and stop, or into an interrupt."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from seqrec_dist.errors import Stopped


@contextmanager
def stop_on_signal(wanted: bool) -> Iterator[threading.Event]:
    """Gives an event that a signal sets, if that is `wanted`. A request that came too late stops at the end.

    A second Ctrl-C interrupts at once. Only the main thread can take signals, so elsewhere none is caught.
    """
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    with _handled((signal.SIGTERM, signal.SIGINT) if wanted else (), request):
        yield stop
    if stop.is_set():
        raise Stopped("Stopped with everything saved. The same command carries on.")


def interrupt_on_sigterm() -> AbstractContextManager[None]:
    """Makes SIGTERM raise KeyboardInterrupt, as Ctrl-C does."""
    return _handled((signal.SIGTERM,), signal.default_int_handler)


@contextmanager
def _handled(numbers: Sequence[int], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
