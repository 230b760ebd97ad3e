"""`fit` within another program."""

import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

import seqrec_dist
from seqrec_dist.evaluate import evaluate
from tests.support import TINY

TWO_FITS = """
import os, random, sys
import torch
import torch.distributed as dist
import seqrec_dist

def state():
    return dict(os.environ), sys.excepthook, torch.get_rng_state().tolist(), random.getstate(), dist.is_initialized()

before = state()
for stage in (2, 0):
    run = seqrec_dist.fit(*sys.argv[1:], zero_stage=stage, dropout=0.1, dir=f"stage-{stage}")
    seqrec_dist.load(run).recommend([["i1"]])
    assert state() == before, [now for now, then in zip(state(), before) if now != then]
"""


def test_fit_leaves_the_callers_environment_hooks_random_numbers_and_process_group_alone(small_log, tmp_path):
    subprocess.run([sys.executable, "-c", TWO_FITS, small_log, *TINY], cwd=tmp_path, check=True)
    assert (tmp_path / "stage-0/metrics.json").exists()


def test_a_run_prints_briefly_and_stands_for_its_folder(small_log, tmp_path):
    run = seqrec_dist.fit(small_log, *TINY, dir=tmp_path / "first")
    assert repr(run) == f"Run(dir='{tmp_path / 'first'}')"
    assert seqrec_dist.load(run).item_ids == seqrec_dist.load(run.dir).item_ids
    warm = seqrec_dist.fit(small_log, init_from=run, epochs=1, dir=tmp_path / "warm")
    assert "comparison" in evaluate(run={"dir": warm}, compare=run)


@pytest.mark.slow
def test_fit_and_load_work_in_a_jupyter_kernel(small_log, tmp_path):
    code = f"import seqrec_dist; run = seqrec_dist.fit({str(small_log)!r}, *{TINY}, dir='run')"
    code += "; assert len(seqrec_dist.load(run).recommend([['i1']])[0]) == 10"
    manager, client = start_new_kernel(cwd=tmp_path)
    try:
        reply = client.execute_interactive(code, timeout=200, output_hook=lambda _: None)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply
