"""Checks on a small batch that a user's encoder keeps its contract, before any training is spent on it."""

import copy

import torch
from torch import Tensor, nn

from seqrec_dist.errors import UserError
from seqrec_dist.models.custom import CustomModel
from seqrec_dist.models.model import build_model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.device import mixed_precision

_LONGEST = 256
# An output may move by this share of the largest through rounding, as in a convolution by FFT.
_ROUNDING = 1e-4
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@torch.no_grad()
def check_encoder(settings: ModelSettings, device: torch.device, dtype: torch.dtype) -> None:
    """Refuses a user's encoder whose output depends on a later event or on another history.

    One that fails or gives the wrong shape is refused too, also if only on this `device` or in this precision.
    """
    model = build_model(settings)
    assert isinstance(model, CustomModel)
    network, length = model.encoder.network, min(settings.max_len, _LONGEST)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for parameter in network.parameters():
            if parameter.is_floating_point() and not parameter.any():  # a gate that starts closed would hide a leak
                parameter.normal_(std=0.1)
        # Three histories, of which the middle one is watched and the last is short.
        mask = torch.arange(length) < torch.tensor([[length], [length], [-(-length // 2)]])
        x, other = torch.randn(2, 3, length, settings.dim) * mask.unsqueeze(2)
        for training in (False, True):
            network.train(training)
            for module in network.modules():
                if isinstance(module, _BATCH_NORMS):  # their statistics span the batch in training, and only there
                    module.eval()
            _check_dependencies(settings.name, network, x, other, mask)
        with mixed_precision(device, dtype):
            _checked_output(
                f"{settings.name}, on {device} in {dtype},", network.to(device), x.to(device), mask.to(device)
            )


def _check_dependencies(name: str, network: nn.Module, x: Tensor, other: Tensor, mask: Tensor) -> None:
    """Replaces parts of `x` by those of `other`, and looks at the outputs that must not notice."""
    state, length = copy.deepcopy(network.state_dict()), x.shape[1]

    def output(histories: Tensor) -> Tensor:
        network.load_state_dict(state)  # a call may change buffers
        torch.default_generator.manual_seed(1)  # the same dropout each time
        return _checked_output(name, network, histories, mask)

    expected = output(x)
    tolerance = _ROUNDING * float(expected.abs().max())
    if (output(torch.stack([other[0], x[1], other[2]])) - expected)[1].abs().max() > tolerance:
        raise UserError(
            f"model.name={name} mixes users: one history's output changes with another history. Its input is "
            "[histories, length, dim], so torch's RNNs and attention need batch_first=True."
        )
    for kept in sorted({*range(1, 5), length // 2, length - 1} & {*range(1, length)}):
        if (output(torch.cat([x[:, :kept], other[:, kept:]], 1)) - expected)[:, :kept].abs().max() > tolerance:
            raise UserError(
                f"model.name={name} reads the future: its output for a history's first {kept} event(s) changes with "
                "later events, which are its targets. Use a causal mask, a one-way RNN, or padding on the left."
            )


def _checked_output(name: str, network: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
    """The network's output, with zeros where there is no event."""
    try:
        output = network(x.clone(), mask.clone())
    except Exception as error:
        raise UserError(
            f"model.name={name} fails in forward(x, mask) for x of shape {list(x.shape)}: {error!r}"
        ) from error
    if not isinstance(output, Tensor) or output.shape != x.shape:
        found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UserError(f"model.name={name} must return a tensor of its input's shape, {list(x.shape)}, not {found}.")
    output = output.masked_fill(~mask.unsqueeze(2), 0)
    if not output.isfinite().all():
        raise UserError(f"model.name={name} returns NaN or infinite values for ordinary input.")
    return output
