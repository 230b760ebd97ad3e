import uuid

import pyarrow.fs as pafs
import pytest
from moto.server import ThreadedMotoServer

from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.prepare import prepare
from tests.support import LIKE_SGD, TINY, assert_same_run, run_command


@pytest.fixture(scope="module")
def s3_port():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def bucket(s3_port):
    name, endpoint = uuid.uuid4().hex, f"127.0.0.1:{s3_port}"
    pafs.S3FileSystem(
        endpoint_override=endpoint, scheme="http", region="us-east-1", allow_bucket_creation=True
    ).create_dir(name)
    return Location.parse(f"s3://{name}?endpoint_override={endpoint}&scheme=http&region=us-east-1")


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    file = Location.parse(tmp_path / "a.json")
    file.write("old")
    with pytest.raises(FileNotFoundError):
        Location.parse(tmp_path / "missing").copy_to(file)
    assert [child.read() for child in file.parent.children()] == [b"old"]


def test_a_file_of_a_later_release_is_refused(tmp_path):
    file = Location.parse(tmp_path / "index.json")
    file.write_json({"format_version": 2})
    with pytest.raises(UserError, match="Upgrade"):
        read_versioned(file, newest=1)


@pytest.mark.parametrize("password", ["secret", "secret/more", "/secret", "12/secret", "secret?a#b"])
def test_a_password_in_a_uri_is_refused_without_being_shown(password):
    with pytest.raises(UserError, match="password") as error:
        Location.parse(f"s3://key:{password}@bucket/run")
    assert "secret" not in str(error.value)


@pytest.mark.slow
def test_a_run_with_its_data_on_s3_resumes_on_more_workers(workers, bucket, small_log, tmp_path):
    arguments = [*TINY, *LIKE_SGD, "train.zero_stage=2", "checkpoint.every_steps=2", "checkpoint.keep=2"]
    workers.train(1, tmp_path, f"data.path={small_log}", *arguments)
    Location.parse(small_log).copy_to(bucket / "logs/day 1.csv")
    dataset = prepare(f"data.path={bucket / 'logs/*.csv'}", f"out={bucket / 'dataset'}")
    run = bucket / "run"
    with pytest.raises(Stopped):
        workers.train(2, run, f"data.path={dataset.folder}", *arguments, stop_at=7)
    (run / "checkpoints/step-000000007/table/__0_0.distcp").write("torn")
    assert "Resumed at step 6" in workers.train(3, run, f"data.path={dataset.folder}", *arguments)
    assert_same_run(str(run), tmp_path, tolerance=1e-5)
    kept = [folder.name for folder in (run / "checkpoints").children() if folder.name.startswith("step")]
    assert kept == ["step-000000008", "step-000000010"]


def test_a_missing_bucket_is_named_without_a_traceback(bucket):
    done = run_command(f"run.dir=s3://no-such-bucket/run{bucket.query}")
    assert done.returncode == 1
    assert "no-such-bucket" in done.stderr
    assert "Traceback" not in done.stderr
