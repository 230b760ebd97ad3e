# One image for the head, the workers and job submitters. Build it from the top of the checkout:
#   docker build -f cluster/Dockerfile -t REGISTRY/seqrec-dist:0.2.0 .
# PyTorch's wheel brings its own CUDA libraries, so a node needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# KubeRay's probes use wget, and Ray's cluster launcher uses rsync and ssh.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/seqrec_dist
COPY constraints.txt pyproject.toml README.md ./
COPY configs configs
COPY seqrec_dist seqrec_dist
# The cluster launcher's autoscaler needs boto3 on the head.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt . boto3 \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
