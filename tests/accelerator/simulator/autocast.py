"""Autocast by CUDA's lists of operators, which differ from the CPU's. They are read from torch's own header."""

import functools
import re
from pathlib import Path

import torch

from tests.accelerator.simulator.tensors import each, is_sim

_KEY = torch._C.DispatchKey.AutocastPrivateUse1
_operators, _others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def register():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    _others.fallback(torch.library.fallthrough_kernel, _KEY.name)
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = header.split(f"#define AT_FORALL_{policy}(_)")[1].split("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            _operators.impl(operator, functools.partial(_cast, operator, policy), _KEY.name)


def _eligible(x):
    return is_sim(x) and x.is_floating_point() and x.dtype != torch.float64


def _cast(operator, policy, *args, **kwargs):
    dtype = torch.get_autocast_dtype("sim") if policy == "LOWER_PRECISION_FP" else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        if policy != "PROMOTE" or any(_eligible(x) and x.dtype == dtype for x in args):
            args, kwargs = each((args, kwargs), lambda x: x.to(dtype) if _eligible(x) else x)
        return operator(*args, **kwargs)
