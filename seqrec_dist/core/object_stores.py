"""Connects to S3 and Google Cloud Storage through Arrow, waits out their outages, and uploads whole objects only."""

import ctypes
import functools
import io
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs as pafs

from seqrec_dist.errors import UserError

# AWS's default strategy doubles its pause from 50 ms, so the last retry comes after 102 s. Its standard strategy draws
# the pauses at random and gives up early when many requests fail, so it promises no length of time.
S3_RETRIES = 12
# Google's client pauses for up to 5 minutes and makes no request after the limit, so this leaves a try after a minute.
GCS_RETRY_SECONDS = 400
# How long the first request goes on while no server answers. Arrow's S3 client takes 6 s over that by itself.
FIRST_CONTACT_SECONDS = 6
_REPEAT_SECONDS = 100
_PAUSE_SECONDS = 0.5
# Arrow queues an upload's parts in memory without a limit, and sends them on eight threads.
_BLOCKS_AT_ONCE = 10

# Arrow raises a plain OSError for all of these. The words are those of AWS's and Google's clients.
_NO_ANSWER = re.compile("NETWORK_CONNECTION|CURL error")
_BUSY = re.compile("SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE")

T = TypeVar("T")


@functools.cache
def connect(uri: str) -> pafs.FileSystem:
    """A file system for the bucket at `uri`, whose requests outlast an outage of a minute.

    A bucket that does not exist, or whose server does not answer, is refused within seconds.
    """
    try:
        plain, bucket = _repeated(lambda: pafs.FileSystem.from_uri(uri))  # it asks AWS for the bucket's region
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot open {uri}: {error}") from error
    if plain.type_name == "s3":
        _require_bucket(plain, bucket, uri)
        # With a delayed open, an object below 10 MB takes one request instead of three.
        patient = _with_options(
            plain, retry_strategy=pafs.AwsDefaultS3RetryStrategy(S3_RETRIES), allow_delayed_open=True
        )
        # Arrow takes a few TLS options from a URI alone, and those matter more than the retries.
        return plain if re.search("[?&]tls_(ca_dir_path|verify_certificates)=", uri) else patient
    if plain.type_name == "gcs":
        _require_bucket(_with_options(plain, retry_time_limit=timedelta(seconds=FIRST_CONTACT_SECONDS)), bucket, uri)
        if "retry_limit_seconds=" not in uri:
            return _with_options(plain, retry_time_limit=timedelta(seconds=GCS_RETRY_SECONDS))
    return plain


def _repeated(request: Callable[[], T]) -> T:
    """The result of a request that Arrow does not repeat for long enough while S3 is busy."""
    deadline = time.monotonic() + _REPEAT_SECONDS
    while True:
        try:
            return request()
        except OSError as error:
            if not _BUSY.search(str(error)) or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


def _with_options(store: pafs.FileSystem, **changes: Any) -> pafs.FileSystem:
    """A copy with other options. Only pickling shows the ones that Arrow took from the URI and the environment."""
    _, (options,) = store.__reduce__()
    return type(store)(**options | changes)


def _require_bucket(store: pafs.FileSystem, bucket: str, uri: str) -> None:
    try:
        missing = store.get_file_info(bucket).type == pafs.FileType.NotFound
    except OSError as error:
        if _NO_ANSWER.search(str(error)):
            raise UserError(f"Cannot reach {uri}. Check the endpoint, network and credentials: {error}") from error
        return  # a busy server is waited for later, and a role may use objects without the right to see their bucket
    if missing:
        raise UserError(f"The bucket of {uri} does not exist. Check its name, or create it.")


class S3Reader(io.RawIOBase):
    """A seekable stream of an S3 object, whose short reads also outlast an outage.

    Arrow receives S3's answer in a buffer of the size that it asked for. An error's text that does not fit there turns
    into an INTERNAL_FAILURE, which it does not retry.
    """

    def __init__(self, store: pafs.FileSystem, path: str) -> None:
        self._open = functools.partial(store.open_input_file, path)
        self._file = self._open()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        def attempt() -> bytes:
            try:
                return self._file.read(size if size >= 0 else None)
            except OSError:
                self._open()  # this answer has no text, so it tells if the object is gone or access is denied
                raise

        return _repeated(attempt)


def upload(store: pafs.FileSystem, path: str, blocks: Callable[[], Iterable[bytes]]) -> None:
    """Replaces an object with all that `blocks()` gives. After an error or an interrupt, the old object stays."""
    try:
        _send(store, path, blocks())
    except (pa.ArrowInvalid, FileNotFoundError):
        if store.type_name != "gcs":
            raise
        # After an outage, Google's client asks to continue its upload. If the server refuses, only a new one helps.
        _send(store, path, blocks())


def _send(store: pafs.FileSystem, path: str, blocks: Iterable[bytes]) -> None:
    """Makes one attempt at an upload.

    Arrow commits what was written so far when a stream is closed or freed, and Python cannot abort one. So the stream
    holds an extra reference until it is whole, and one that fails is never freed, as if its process had been killed.
    """

    def open_stream() -> pa.NativeFile:
        stream = store.open_output_stream(path, compression=None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        return stream

    # Only the main thread is interrupted, and there Ctrl-C could come between the opening and the extra reference.
    with ThreadPoolExecutor(1, "upload") as thread:
        stream = thread.submit(open_stream).result()
    try:
        for number, block in enumerate(blocks, 1):
            stream.write(block)
            if number % _BLOCKS_AT_ONCE == 0:
                stream.flush()
    except BaseException:
        with suppress(OSError, ValueError):  # the stream itself may be what failed
            stream.flush()  # commits nothing, and leaves no request running
        raise
    stream.close()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(stream))
