"""The files in cluster/ and jobs/, against the schemas and parsers that are at hand."""

import json
import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.runtime_env import RuntimeEnv

from tests.support import previewed

TOP = Path(__file__).parents[1]


def documents(name):
    return list(yaml.safe_load_all((TOP / name).read_text()))


def test_the_launcher_file_fits_rays_schema_and_opens_no_dashboard():
    (cluster,) = documents("cluster/aws.yaml")
    jsonschema.validate(cluster, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert cluster["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]


def test_the_kuberay_pods_fit_kubernetes_schema_and_need_the_token():
    account, cluster = documents("cluster/kuberay.yaml")
    spec = cluster["spec"]
    pods = [group["template"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    for resource in (account, *({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}} | pod for pod in pods)):
        kubernetes_validate.validate(resource, "1.33", strict=True)
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    assert spec["rayVersion"] == ray.__version__


def test_the_ray_job_and_the_runtime_environment_parse():
    (job,), (environment,) = documents("jobs/rayjob.yaml"), documents("jobs/runtime-env.yaml")
    assert previewed(shlex.split(job["spec"]["entrypoint"])[3:]).cluster.min_workers == 4
    assert (
        RuntimeEnv(**environment).env_vars() == RuntimeEnv(**yaml.safe_load(job["spec"]["runtimeEnvYAML"])).env_vars()
    )


@pytest.mark.parametrize("script", ["jobs/steam.sh", "jobs/large-catalog.sh"])
def test_a_submission_passes_valid_settings(script, tmp_path):
    (tmp_path / "ray").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "ray").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output([TOP / script, "s3://b/run", "/a log", "run.seed=3"], env=environment, text=True)
    settings = previewed(words.partition("seqrec_dist.train\n")[2].splitlines())
    assert (settings.run.dir, settings.data.path, settings.run.seed) == ("s3://b/run", "/a log", 3)


def test_the_shell_scripts_pass_shellcheck():
    scripts = [TOP / "cluster/slurm.sbatch", TOP / ".ci/run", *TOP.glob("jobs/*.sh")]
    done = subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (0, b"")
