# For `ray job submit --runtime-env jobs/runtime-env.yaml`, from the top of the checkout. It sends this checkout's code
# to a cluster whose nodes have the dependencies, as those made from cluster/Dockerfile do.
working_dir: .
excludes: [.git, benchmarks, docs, tests]
env_vars:
  # `ray job stop` otherwise kills the job after 3 seconds, which is too soon for a large checkpoint.
  RAY_JOB_STOP_WAIT_TIME_S: "120"
