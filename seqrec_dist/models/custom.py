"""The model around a user's own encoder, which `model.name=pkg.module:Class` names."""

import copy

import torch
from torch import Tensor, nn

from seqrec_dist.core.environment import from_environment
from seqrec_dist.core.imports import import_object
from seqrec_dist.core.ragged import Ints
from seqrec_dist.errors import UserError
from seqrec_dist.models.dot_product import DotProductModel
from seqrec_dist.models.encoder import Encoder
from seqrec_dist.models.settings import OPTIONS, ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing


class CustomModel(DotProductModel):
    """SASRec's input and score, with the user's network between them."""

    encoder: "CustomEncoder"

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.encoder = CustomEncoder(settings, self.dropout)


class CustomEncoder(Encoder):
    """Gives the user's `network` a row for each history, so that it need not know of packing."""

    def __init__(self, settings: ModelSettings, dropout: Dropout) -> None:
        super().__init__(settings, dropout)
        self.network = _build_network(settings)

    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None) -> Tensor:
        assert packing.padding is not None
        states = packing.padding.apply(self.network, self.embed(rows, packing))
        return (states if at is None else states[torch.from_numpy(at)]).float()


def _build_network(settings: ModelSettings) -> nn.Module:
    kind = import_object("model.name", settings.name)
    options = {name: from_environment(OPTIONS + name, value) for name, value in settings.options.items()}
    try:
        network = kind(settings.dim, **copy.deepcopy(options))
    except Exception as error:
        arguments = ", ".join([str(settings.dim), *(f"{name}={value!r}" for name, value in settings.options.items())])
        raise UserError(
            f"Cannot build {settings.name}({arguments}): {error!r}. It takes model.dim, and model.options by keyword."
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"model.name={settings.name} builds a {type(network).__name__}, and not a torch.nn.Module.")
    return network
