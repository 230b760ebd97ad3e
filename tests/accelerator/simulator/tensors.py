"""Sim tensors, the CPU tensors that share their memory, and the report of a host that waits for the device."""

import weakref

import torch

ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
PINNED = weakref.WeakSet()
_waits_are_errors = False


def is_sim(x):
    return isinstance(x, torch.Tensor) and x.device.type == "sim"


def on_host(x):
    """A CPU tensor over a sim tensor's memory. Any other value comes back as it is."""
    if not is_sim(x):
        return x
    owner, alias = getattr(x.untyped_storage(), "owner", None), torch.empty(0, dtype=x.dtype)
    return alias.new_empty(x.shape) if owner is None else alias.set_(owner, x.storage_offset(), x.shape, x.stride())


def on_device(x):
    """A sim tensor over a CPU tensor's memory."""
    return point(torch._C._acc.create_empty_tensor((0,), x.dtype), x)


def point(x, at):
    """Makes the sim tensor `x` an alias of the CPU tensor `at`."""
    owner = at.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(owner.data_ptr(), torch.device("sim", 0), owner.nbytes())
    storage.owner = owner  # torch keeps a storage's Python object alive, and so this memory
    set_ = torch.ops.aten.set_.source_Storage_storage_offset
    return set_.redispatch(ON_CPU, x, storage, at.storage_offset(), at.shape, at.stride())


def each(value, change):
    """`change` applied to a value, or to all values within lists, tuples and dicts."""
    if isinstance(value, dict):
        return {name: each(inner, change) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(each(inner, change) for inner in value)
    return change(value)


def set_sync_debug_mode(mode):
    """As `torch.cuda`'s, for "error" and "default"."""
    global _waits_are_errors
    _waits_are_errors = mode == "error"


def host_waits(reason):
    if _waits_are_errors:
        raise RuntimeError(f"called a synchronizing operation: {reason}")
