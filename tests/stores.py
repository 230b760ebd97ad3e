"""S3 and Google Cloud Storage on loopback, each behind a proxy that can be told to fail.

The proxies are threads of the tests' process. Arrow keeps the GIL while it opens a seekable stream on GCS, so that
process would wait for itself if it read Parquet through one. The GCS emulator has a process of its own for that reason.
"""

import http.client
import logging
import multiprocessing
import threading
import uuid
from contextlib import closing, contextmanager, suppress

import gcp_storage_emulator.server
import pyarrow.fs as pafs
from moto.server import ThreadedMotoServer
from werkzeug import Request, Response
from werkzeug.serving import make_server

from seqrec_dist.core.storage import Location

_S3_CODES = {403: "AccessDenied", 503: "SlowDown"}


def uri_of(scheme, bucket, port):
    """Without `anonymous`, Google's client would look for credentials at outside addresses."""
    options = f"endpoint_override=127.0.0.1:{port}&scheme=http"
    return f"s3://{bucket}?{options}&region=us-east-1" if scheme == "s3" else f"gs://anonymous@{bucket}?{options}"


class Server:
    """A store at `port`. `fault(request)` sees each request first, and may return a status to answer it with."""

    def __init__(self, scheme, emulator_port):
        self.scheme = scheme
        self.fault = None
        self._emulator_port = emulator_port
        self.proxy = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        self.port = self.proxy.port

    def new_bucket(self, proxied=True):
        name = uuid.uuid4().hex
        options = {"endpoint_override": f"127.0.0.1:{self._emulator_port}", "scheme": "http"}
        if self.scheme == "s3":
            pafs.S3FileSystem(**options, region="us-east-1", allow_bucket_creation=True).create_dir(name)
        else:
            pafs.GcsFileSystem(**options, anonymous=True, project_id="tests").create_dir(name)
        return Location.parse(uri_of(self.scheme, name, self.port if proxied else self._emulator_port))

    @contextmanager
    def failing(self, fault):
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None

    def _answer(self, request):
        body, fault = request.get_data(), self.fault
        if status := fault and fault(request):
            if self.scheme == "s3":
                text = f"<Error><Code>{_S3_CODES[status]}</Code><HostId>{'x' * 200}</HostId></Error>"  # as long as S3's
                return Response(text, status, mimetype="text/xml")
            return Response(http.client.responses[status], status)
        headers = {name: value for name, value in request.headers if name not in ("Expect", "Transfer-Encoding")}
        with closing(http.client.HTTPConnection("127.0.0.1", self._emulator_port)) as connection:
            connection.request(request.method, request.environ["RAW_URI"], body, headers)
            answer = connection.getresponse()
            headers = [pair for pair in answer.getheaders() if pair[0] != "Transfer-Encoding"]
            return Response([answer.read()], answer.status, headers)


def _emulate_gcs(pipe):
    emulator = gcp_storage_emulator.server.create_server("127.0.0.1", 0, in_memory=True)
    emulator.start()
    pipe.send(emulator._api._httpd.server_port)  # it has no public way to tell which port it got
    with suppress(EOFError):
        pipe.recv()
    emulator.stop()


@contextmanager
def serve(scheme):
    """Runs moto for `s3`, or the GCS emulator for `gs`."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    if scheme == "s3":
        emulator = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        emulator.start()
        port, stop = emulator.get_host_and_port()[1], emulator.stop
    else:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=_emulate_gcs, args=(theirs,), daemon=True).start()
        theirs.close()
        port, stop = ours.recv(), ours.close
    server = Server(scheme, port)
    threading.Thread(target=server.proxy.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.proxy.shutdown()
        stop()
