#!/usr/bin/env bash
# SASRec with the paper's settings on Steam's reviews. The model is small, so one GPU is the right size.
#   jobs/steam.sh RUN_DIR LOG [key=value ...]
set -euo pipefail
cd "$(dirname "$0")/.."
exec ray job submit --runtime-env jobs/runtime-env.yaml -- \
    python -m seqrec_dist.train sasrec-paper \
    run.dir="${1:?give a run.dir that every node sees}" data.path="${2:?give the log}" \
    cluster.workers=1 cluster.wait_seconds=1800 "${@:3}"
