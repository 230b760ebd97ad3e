"""NCCL's stand-in: gloo, with NCCL's refusal of host tensors and of strided ones."""

import functools
import threading

import torch
import torch.distributed as dist

from tests.accelerator.simulator.tensors import each, host_waits, is_sim, on_host

_COLLECTIVES = """all_gather all_gather_into_tensor all_gather_object all_gather_single all_reduce all_to_all_single
    barrier broadcast broadcast_object_list gather_object reduce reduce_scatter reduce_scatter_single
    reduce_scatter_tensor scatter_object_list"""
_nccl_groups = set()
# Torch builds some collectives from others, and only the outermost is the caller's.
_inside = threading.local()


def register():
    init, new_group = dist.init_process_group, dist.new_group

    def init_process_group(backend=None, *args, **kwargs):
        init("gloo", *args, **kwargs)
        if backend == "nccl":
            _nccl_groups.add(dist.group.WORLD)

    def make_group(ranks=None, timeout=None, backend=None, **kwargs):
        group = new_group(ranks, timeout, "gloo", **kwargs)
        if backend == "nccl" or (backend is None and dist.group.WORLD in _nccl_groups):
            _nccl_groups.add(group)
        return group

    replaced = {name: _checked(name, getattr(dist, name)) for name in _COLLECTIVES.split() if hasattr(dist, name)}
    for name, function in (replaced | {"init_process_group": init_process_group, "new_group": make_group}).items():
        setattr(dist, name, function)
        setattr(dist.distributed_c10d, name, function)
    dist.Backend.default_device_backend_map["sim"] = "nccl"
    # Barriers and collectives of objects ask torch for "the" accelerator.
    torch._C._get_accelerator = lambda *_: torch.device("cpu")


def _checked(name, function):
    @functools.wraps(function)
    def collective(*args, **kwargs):
        if getattr(_inside, "on", False):
            return function(*args, **kwargs)
        groups = (group for group in (*args, kwargs.get("group")) if isinstance(group, dist.ProcessGroup))
        tensors = []
        each((args, kwargs), lambda x: tensors.append(x) if isinstance(x, torch.Tensor) else None)
        if next(groups, dist.group.WORLD) in _nccl_groups:
            _refuse_as_nccl(name, tensors)
        if tensors:  # lists of objects are filled in place, so they must not be copied
            args, kwargs = each((args, kwargs), on_host)
        kwargs.pop("device_ids", None)
        _inside.on = True
        try:
            work = function(*args, **kwargs)
        finally:
            _inside.on = False
        if isinstance(work, dist.Work):
            work.wait()
        return work

    return collective


def _refuse_as_nccl(name, tensors):
    if not all(map(is_sim, tensors)):
        raise RuntimeError(f"No backend type associated with device type cpu ({name} over NCCL)")
    if name != "broadcast" and not all(tensor.is_contiguous() for tensor in tensors):
        raise ValueError(f"Tensors must be contiguous ({name} over NCCL)")
    if not tensors:
        host_waits(f"{name} over NCCL")
