"""`torch.sim`, the stand-in for `torch.cuda`, with pinned memory, saving and loading, and DeepSpeed's view of it."""

import contextlib
import importlib.machinery
import re
import sys
import types
from pathlib import Path

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.accelerator.simulator.tensors import PINNED, host_waits, on_device, set_sync_debug_mode


def register():
    _setup_privateuseone_for_python_backend("sim", _device_module())
    torch.Tensor.pin_memory = _pin_memory
    torch.Tensor.record_stream = _returns(None)
    # Backward runs on the calling thread, which also spares autograd's own thread an abort at exit.
    torch.autograd.set_multithreading_enabled(False)
    _register_serialization()
    sys.meta_path.insert(0, _DeepSpeedFinder)


def _returns(value):
    return lambda *_, **__: value


class _Stream:
    """A stream or an event, on which everything has happened already."""

    device_index = stream_id = 0
    __init__ = wait_stream = wait_event = wait = record = _returns(None)
    query = _returns(True)
    elapsed_time = _returns(0.0)

    def synchronize(self):
        host_waits("a stream or an event")

    def record_event(self, *_):
        return self


def _device_module():
    module = types.ModuleType("torch.sim")
    for names, value in (
        ("Stream Event current_stream default_stream", _Stream),
        ("stream device", _returns(contextlib.nullcontext())),
        ("is_available is_initialized is_bf16_supported", _returns(True)),
        ("_is_in_bad_fork is_current_stream_capturing", _returns(False)),
        ("set_device manual_seed_all empty_cache reset_peak_memory_stats", _returns(None)),
        ("current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved", _returns(0)),
    ):
        vars(module).update(dict.fromkeys(names.split(), value))
    vars(module).update(
        device_count=_returns(1),
        manual_seed=torch.default_generator.manual_seed,
        get_rng_state=lambda *_: torch.get_rng_state(),
        set_rng_state=lambda state, *_: torch.set_rng_state(state),
        synchronize=lambda *_: host_waits("the device"),
        set_sync_debug_mode=set_sync_debug_mode,
        get_amp_supported_dtype=_returns([torch.float16, torch.bfloat16]),
        get_device_name=_returns("simulated"),
        get_device_capability=_returns((9, 0)),
        get_device_properties=_returns(types.SimpleNamespace(total_memory=80 << 30)),
        memory_stats=_returns({}),
        nccl=types.SimpleNamespace(version=_returns((2, 28, 9))),
    )
    return module


def _pin_memory(x, *_, **__):
    if not x.is_cpu:
        raise RuntimeError("cannot pin a device tensor: only dense CPU tensors can be pinned")
    pinned = x.clone()
    PINNED.add(pinned.untyped_storage())
    return pinned


def _register_serialization():
    """A storage cannot be allocated for this device, so `torch.save` and `torch.load` go through CPU storages."""
    to_cpu = torch.UntypedStorage.cpu

    def cpu(storage):
        return getattr(storage, "owner", torch.UntypedStorage(0)) if storage.device.type == "sim" else to_cpu(storage)

    def restore(storage, tag):
        return on_device(torch.empty(0, dtype=torch.uint8).set_(storage)).untyped_storage() if "sim" in tag else None

    torch.UntypedStorage.cpu = cpu
    torch.serialization.register_package(1, lambda storage: "sim:0" if storage.device.type == "sim" else None, restore)


class _DeepSpeedLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, name):
        text = (
            Path(self.path).read_text().replace("import torch.cuda", "import torch").replace("torch.cuda", "torch.sim")
        )
        return compile(re.sub(r"'cuda(?=[':])", "'sim", text), self.path, "exec")


class _DeepSpeedFinder:
    """DeepSpeed's CUDA accelerator spells out its device's name. This gives it ours, and leaves the rest as it is."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "deepspeed.accelerator.cuda_accelerator":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = _DeepSpeedLoader(name, spec.origin)
        return spec
