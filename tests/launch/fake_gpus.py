"""Launches two workers on a Ray that is told of two GPUs, and prints which one each would use."""

import os


def work(job, group, link):
    return group.gather((os.environ["CUDA_VISIBLE_DEVICES"], os.environ["CHOSEN_GPU"]))


def stay_on_the_cpu():
    from seqrec_dist.ops import device

    def use_gpu(index):
        os.environ["CHOSEN_GPU"] = str(index)
        return device.torch.device("cpu")

    device.use_gpu = use_gpu


if __name__ == "__main__":
    import ray

    from seqrec_dist.launch.launcher import launch
    from seqrec_dist.launch.settings import ClusterSettings
    from seqrec_dist.launch.task import Task

    hook = {"worker_process_setup_hook": "tests.launch.fake_gpus.stay_on_the_cpu"}
    ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False, runtime_env=hook)
    print(launch(Task("tests.launch.fake_gpus:work", None), ClusterSettings(), lambda event: None))
