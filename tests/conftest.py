import numpy as np
import pytest
import torch
from hypothesis import settings

import seqrec_dist
from seqrec_dist.data.synthetic import synthetic_log
from tests.support import Workers, write_log

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_machine(tmp_path_factory):
    """Keeps runs out of the real home folder, and keeps Ray and the S3 client from calling outside addresses."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "disabled")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def workers(private_machine):
    pools = Workers()
    yield pools
    pools.close()


@pytest.fixture(scope="session")
def small_log(tmp_path_factory):
    """90 users of 1 to 14 events over 41 items, which no worker count divides."""
    random = np.random.default_rng(0)
    histories = [random.choice(41, random.integers(1, 15), replace=False).tolist() for _ in range(90)]
    return write_log(tmp_path_factory.mktemp("log") / "small.csv", histories)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `log.csv`, in which users repeat no item, and a run on it for each model."""
    folder = tmp_path_factory.mktemp("trained")
    log = synthetic_log(users=300, items=150, mean_length=8).to_pandas().drop_duplicates(["user_id", "item_id"])
    log.assign(user_id="u" + log.user_id.astype(str), item_id="i" + log.item_id.astype(str)).to_csv(
        folder / "log.csv", index=False
    )
    for name in ("sasrec", "dt4sr", "hstu"):
        settings = {
            "model": name,
            "dim": 16,
            "heads": 2,
            "max_len": 6,
            "epochs": 12,
            "lr": 0.01,
            "layers": 2,
            "refit": False,
            "dir": folder / name,
        }
        seqrec_dist.fit(folder / "log.csv", **settings)
    return folder
