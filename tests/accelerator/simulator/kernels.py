"""A kernel for every operator: it checks its arguments as CUDA would, and runs the CPU's kernel."""

import functools
from pathlib import Path

import torch
import torchgen
import yaml

from tests.accelerator.simulator.tensors import ON_CPU, PINNED, each, host_waits, is_sim, on_device, on_host, point

aten = torch.ops.aten
# These take their indices from the host too.
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# These give the host a value, or a shape that depends on values.
_WAITING = {"_local_scalar_dense", "_unique2", "bincount", "equal", "masked_select", "nonzero", "unique_dim"}
# These touch only sizes and strides, so the CPU's kernels serve any device.
_VIEWS = {"_reshape_alias", "as_strided", "is_set_to", "set_", "unfold", "view", "view_as_complex", "view_as_real"}
# These multiply their last two arguments, in TF32 if the program allows it.
_PRODUCTS = {"addmm", "baddbmm", "bmm", "mm"}
_library = torch.library.Library("aten", "IMPL")


def register():
    """Reads from torch's own table of operators which of them have a kernel for CUDA."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {entry["func"].split("(")[0]: entry for entry in yaml.load(table.read_text(), yaml.CSafeLoader)}
    special = {
        "copy_": _copy,
        "_copy_from": lambda source, target, non_blocking=False: _copy(target, source, non_blocking),
        "_to_copy": _to_copy,
        "resize_": _resize,
        "set_": lambda x: point(x, torch.empty(0, dtype=x.dtype)),
    }
    _library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    _library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
    for full_name, entry in entries.items():
        name, _, overload = full_name.partition(".")
        backends = _backends(entry) | _backends(entries.get(entry.get("structured_delegate"), {}))
        if full_name in special:
            _library.impl(full_name, special[full_name], "PrivateUse1")
        elif backends & {"CPU", "CUDA"}:
            operator = getattr(getattr(aten, name), overload or "default")
            has_cuda = any(backend == "CUDA" or backend.startswith("Composite") for backend in backends)
            view = functools.partial(operator.redispatch, ON_CPU)
            _library.impl(full_name, view if name in _VIEWS else _kernel(name, operator, has_cuda), "PrivateUse1")


def _backends(entry):
    listed = {backend.strip() for backends in entry.get("dispatch", {}) for backend in backends.split(",")}
    return listed | ({"CPU", "CUDA"} if "ufunc_inner_loop" in entry else set())


def _kernel(name, operator, has_cuda):
    arguments = enumerate(operator._schema.arguments)
    written = [(place, a.name) for place, a in arguments if a.alias_info and a.alias_info.is_write]

    def run(*args, **kwargs):
        if not has_cuda:
            raise RuntimeError(f"{operator} has no kernel for CUDA")
        aliases, strays = [], []

        def down(x):
            if is_sim(x):
                aliases.append((x, on_host(x)))
                return aliases[-1][1]
            if isinstance(x, torch.Tensor):
                strays.append(x)
            return torch.device("cpu") if isinstance(x, torch.device) else x

        def up(y):
            if written:
                return next((x for x, alias in aliases if alias is y), None)
            return on_device(y) if isinstance(y, torch.Tensor) else y

        host_args, host_kwargs = each((args, kwargs), down)
        _check(name, args, strays, [args[place] if place < len(args) else kwargs.get(key) for place, key in written])
        if name in _PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            host_args = (*host_args[:-2], *map(_as_tf32, host_args[-2:]))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            result = operator(*host_args, **host_kwargs)
        for x, alias in aliases if written else ():
            if x.shape != alias.shape:  # an out= argument grew
                point(x, alias)
        return each(result, up)

    return run


def _as_tf32(x):
    """An fp32 tensor with 10 of its 23 bits of mantissa."""
    return (x.detach().view(torch.int32) & -(1 << 13)).view(torch.float32) if x.dtype == torch.float32 else x


def _check(name, args, strays, outputs):
    """CUDA takes a host tensor, a stray, only as a 0-d operand of an elementwise operator, or as an index."""
    scalars_pass = not name.startswith("_fused") and all(is_sim(x) for x in outputs if isinstance(x, torch.Tensor))
    if name in _INDEXING and is_sim(args[0]):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool or not is_sim(index) for index in indices):
            host_waits(f"{name} with a mask or an index from the host")
        strays = [stray for stray in strays if not any(stray is index for index in indices)]
    if any(stray.dim() or not scalars_pass for stray in strays):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found sim:0 and cpu, in {name}")
    if name in _WAITING:
        host_waits(name)
    if name.startswith("_fused_adam"):
        layouts = ({(x.shape, x.stride(), x.dtype) for x in tensors} for tensors in zip(*args[:4], strict=True))
        if any(len(found) > 1 for found in layouts):
            raise RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout")


def _copy(target, source, non_blocking=False):
    source = torch.as_tensor(source)
    if is_sim(target) != is_sim(source) and target.numel():
        pinned = (source if is_sim(target) else target).untyped_storage() in PINNED
        if not (non_blocking and pinned):
            host_waits("a copy between host and device that blocks, or whose host memory is not pinned")
    with torch.no_grad():
        on_host(target).detach().copy_(on_host(source).detach())
    return target


def _to_copy(x, *, dtype=None, device=None, non_blocking=False, memory_format=None, **_):
    """Torch's own would ask for an allocator of pinned memory, which a backend in Python cannot have."""
    fresh = torch.empty_like(on_host(x), dtype=dtype, memory_format=memory_format or torch.preserve_format)
    if (device or x.device).type == "sim":
        fresh = on_device(fresh)
    elif non_blocking:
        PINNED.add(fresh.untyped_storage())
    return _copy(fresh, x, non_blocking)


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    """Off the CPU, torch's RNNs call cells that have no CPU kernel. The last result is their workspace."""
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    reset, keep, _ = (input_gates + hidden_gates).sigmoid().chunk(3, 1)
    candidate = (input_gates.chunk(3, 1)[2] + reset * hidden_gates.chunk(3, 1)[2]).tanh()
    return candidate + keep * (hidden - candidate), input_gates


def _resize(x, size, memory_format=None):
    wanted, old = torch.empty(size, dtype=x.dtype), on_host(x)
    if wanted.nbytes + x.storage_offset() * x.element_size() <= x.untyped_storage().nbytes():
        return aten.resize_.default.redispatch(ON_CPU, x, size)
    wanted.view(-1)[: old.numel()] = old.flatten()
    return point(x, wanted)
