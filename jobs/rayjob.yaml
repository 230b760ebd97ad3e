# Trains on the cluster of cluster/kuberay.yaml. Replace BUCKET. Deleting and applying this again resumes the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: seqrec-train
spec:
  clusterSelector:
    ray.io/cluster: seqrec
  entrypoint: >-
    python -m seqrec_dist.train data.path=s3://BUCKET/events run.dir=s3://BUCKET/runs/first
    train.batch_size=1024 cluster.workers=8 cluster.min_workers=4 cluster.wait_seconds=1800
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
