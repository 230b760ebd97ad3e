#!/usr/bin/env bash
# Tens of millions of items on eight GPUs, carrying on with four if a node is lost. docs/cluster.md has the sizing.
#   jobs/large-catalog.sh RUN_DIR DATASET [key=value ...]
set -euo pipefail
cd "$(dirname "$0")/.."
exec ray job submit --runtime-env jobs/runtime-env.yaml -- \
    python -m seqrec_dist.train \
    run.dir="${1:?give a run.dir that every node sees}" data.path="${2:?give a prepared dataset}" \
    model.dim=64 loss.negatives=4096 train.batch_size=4096 train.epochs=20 train.patience=3 eval.max_users=20000 \
    cluster.workers=8 cluster.min_workers=4 cluster.wait_seconds=1800 "${@:3}"
