#!/usr/bin/env bash
# Starts Ray on a Slurm allocation and trains on it. With the project's environment active:
#   sbatch cluster/slurm.sbatch sasrec-paper data.path=/shared/log.parquet run.dir=/shared/runs/first
# Two minutes before the time limit the run saves and is queued again, and then it resumes.
#SBATCH --job-name=seqrec
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
gpus=${SLURM_GPUS_ON_NODE:-0}
workers=$((SLURM_JOB_NUM_NODES * (gpus > 0 ? gpus : 1)))

# This script runs on the allocation's first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:$((20000 + SLURM_JOB_ID % 10000))

start_ray() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" "${@:2}" &
}

start_ray "${nodes[0]}" --head --port="${address##*:}" --include-dashboard=false
timeout 300 bash -c "until ray status --address=$address >/dev/null 2>&1; do sleep 2; done"
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$address"
done

RAY_ADDRESS=$address python -m seqrec_dist.train "$@" cluster.workers="$workers" cluster.wait_seconds=600 &
driver=$!
requeue() {
    kill -TERM "$driver"
    wait "$driver" || scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap requeue USR1
wait "$driver"
