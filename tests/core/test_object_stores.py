"""Files in S3 and in Google Cloud Storage: whole writes, folders, outages and mistakes."""

import gc
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pyarrow.fs as pafs
import pytest

from seqrec_dist.core import object_stores
from seqrec_dist.core.storage import BLOCK_BYTES, Location
from seqrec_dist.errors import UserError
from tests.stores import uri_of


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(object_stores, "_PAUSE_SECONDS", 0)


@pytest.fixture
def file(bucket):
    (bucket / "run/file").write("old")
    return bucket / "run/file"


def assert_untouched(file):
    gc.collect()  # Arrow commits a stream that is freed
    assert {found.name: found.read() for found in file.parent.files()} == {"file": b"old"}


@pytest.mark.parametrize("size", [0, 5, 3 * BLOCK_BYTES + 1])
def test_a_copy_replaces_an_object_and_comes_back_the_same(file, tmp_path, size):
    content, local = os.urandom(size), Location.parse(tmp_path)
    (local / "up").write(content)
    (local / "up").copy_to(file)
    file.copy_to(local / "down")
    assert file.read() == (local / "down").read() == content


def test_a_copy_of_a_missing_file_leaves_the_object(file, tmp_path):
    with pytest.raises(FileNotFoundError):
        Location.parse(tmp_path / "missing").copy_to(file)
    assert_untouched(file)


@pytest.mark.parametrize("size", [5, 2 * BLOCK_BYTES])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_copy_that_breaks_off_leaves_the_object(file, monkeypatch, size, error):
    def blocks(_):
        yield bytes(size)
        raise error

    monkeypatch.setattr(Location, "blocks", blocks)
    with pytest.raises(error):
        Location("/source").copy_to(file)
    assert_untouched(file)


def test_ctrl_c_while_an_upload_opens_leaves_the_object(file):
    def open_and_interrupt(*arguments, **options):
        stream = file.fs.open_output_stream(*arguments, **options)
        os.kill(os.getpid(), signal.SIGINT)
        return stream

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            object_stores.upload(SimpleNamespace(open_output_stream=open_and_interrupt), file.path, lambda: [b"new"])
    finally:
        signal.signal(signal.SIGINT, before)
    assert_untouched(file)


def test_a_failed_copy_is_not_committed_when_its_process_ends(file):
    code = f"from seqrec_dist.core.storage import Location as L; L('/missing').copy_to(L.parse({str(file)!r}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, "FileNotFoundError" in done.stderr) == (1, True)
    assert_untouched(file)


@pytest.mark.parametrize("size", [5, 3 * BLOCK_BYTES])
def test_a_write_whose_first_part_is_refused_fails_and_leaves_the_object(server, file, size):
    statuses = [403]
    with (
        server.failing(lambda request: request.method == "PUT" and statuses and statuses.pop()),
        pytest.raises(OSError, match=r"ACCESS_DENIED|PERMISSION_DENIED"),
    ):
        file.write(bytes(size))
    assert_untouched(file)


@pytest.mark.parametrize("new", [b"n", b"new and longer"])
def test_an_object_that_is_replaced_during_a_read_comes_whole(server, file, new):
    def replace_before_the_download(request):
        if request.method == "GET" and (server.scheme == "s3" or request.args.get("alt") == "media"):
            server.fault = None
            file.write(new)

    with server.failing(replace_before_the_download):
        assert file.read() == new


def test_folders_are_listed_and_removed(bucket):
    for name in ("run/a/deep/1", "run/a/2", "run/ab/3", "run/c d", "run2/4"):
        (bucket / name).write("x")
    run = bucket / "run"
    assert bucket.children() == [run, bucket / "run2"]
    assert run.children() == [run / "a", run / "ab", run / "c d"]
    assert ((run / "a").is_folder(), (run / "a").is_file(), (run / "none").children()) == (True, False, [])
    for name in ("a", "c d", "none"):
        (run / name).remove()
    assert run.children() == [run / "ab"]
    assert bucket.files() == [run / "ab/3", bucket / "run2/4"]
    with pytest.raises(FileNotFoundError):
        (run / "c d").read()


@pytest.mark.slow
def test_every_request_is_repeated_after_a_503(server, file):
    tries = Counter()

    def busy_at_first(request):
        tries[key := (request.method, request.path, request.args.get("alt"))] += 1
        return 503 if tries[key] == 1 else None

    with server.failing(busy_at_first):
        file.write("new")
        assert (file.read(), b"".join(file.blocks()), file.parent.children()) == (b"new", b"new", [file])
        file.parent.remove()
    assert not file.is_file()
    assert {"GET", "PUT", "DELETE"} <= {method for method, *_ in tries}


@pytest.mark.parametrize("server", ["s3"], indirect=True)
@pytest.mark.parametrize("size", [2, 5000])
def test_a_read_is_repeated_whether_or_not_s3s_error_fits_in_it(server, file, size):
    content, statuses = os.urandom(6000), [503, 503]
    file.write(content)
    with server.failing(lambda request: request.method == "GET" and statuses and statuses.pop()), file.open() as stream:
        assert (stream.read_at(size, 1), statuses) == (content[1 : 1 + size], [])


@pytest.mark.parametrize("server", ["s3"], indirect=True)
def test_the_environment_may_name_the_endpoint(server, file, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    assert Location.parse(f"s3://{file.path}").read() == b"old"


def test_an_object_that_is_removed_during_a_read_is_missing(server, file):
    def remove_before_the_download(request):
        if request.method == "GET":
            server.fault = None
            file.remove()

    with server.failing(remove_before_the_download), pytest.raises(FileNotFoundError):
        file.read()


@pytest.mark.parametrize("server", ["gs"], indirect=True)
@pytest.mark.parametrize("status", [400, 410])
def test_an_upload_that_gcs_cannot_continue_starts_again(server, file, status):
    statuses = [status]
    with server.failing(lambda request: request.method == "PUT" and statuses and statuses.pop()):
        file.write("new")
    assert (file.read(), statuses) == (b"new", [])


def test_a_missing_bucket_is_named(server):
    with pytest.raises(UserError, match=r"no-such-bucket.* does not exist"):
        Location.parse(uri_of(server.scheme, "no-such-bucket", server.port)).children()


def test_denied_access_is_not_waited_for(server, bucket):
    requests = []
    with server.failing(lambda request: requests.append(request) or 403), pytest.raises(OSError, match="DENIED"):
        (bucket / "file").is_file()
    assert len(requests) == 2  # for the bucket and for the file


def test_a_role_needs_no_right_to_the_bucket_itself(server, bucket):
    with server.failing(lambda request: request.path.endswith(bucket.path) and 403):
        (bucket / "file").write("new")
        assert (bucket / "file").read() == b"new"


@pytest.mark.slow
@pytest.mark.timeout(60)  # less than an outage is waited for
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_endpoint_that_does_not_answer_is_not_waited_for(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"Cannot reach .*127\.0\.0\.1"):
            Location.parse(uri_of(scheme, "bucket", closed.getsockname()[1])).is_file()


def test_the_question_for_a_buckets_region_is_repeated_after_a_503(bucket, monkeypatch):
    errors = [OSError("When resolving region for bucket 'b': AWS Error SERVICE_UNAVAILABLE during HeadBucket")]

    def from_uri(uri, real=pafs.FileSystem.from_uri):
        if errors:
            raise errors.pop()
        return real(uri)

    monkeypatch.setattr(pafs, "FileSystem", SimpleNamespace(from_uri=from_uri))
    assert (bucket.children(), errors) == ([], [])
