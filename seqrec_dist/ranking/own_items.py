"""What tells whether a user will come back to one of their latest items. It is plain PyTorch, so that it exports."""

import torch
from torch import Tensor

# How many of a history's latest events count, and how many types are told apart.
OWN_EVENTS, _MOST_TYPES = 50, 8


def num_own_features(num_types: int) -> int:
    return 7 + 3 * min(num_types, _MOST_TYPES)


def own_features(items: Tensor, types: Tensor, times: Tensor, scored: Tensor, num_types: int) -> Tensor:
    """Features of each event's item, which are the same for all of its events: [histories, length, features].

    items, types, times: [histories, length], oldest first. Items are padded on the left with -1.
    scored: [histories, length, 3], the item's score by the model, its trend and its popularity.

    After `scored` come a constant, the logs of the item's age in events and in hours and of its number of events, and
    for each type: whether the item had it, the log of that event's age, and of the events of that type since the item.
    """
    length = items.shape[1]
    ages = (length - 1 - torch.arange(length, device=items.device)).float()
    same = (items.unsqueeze(2) == items.unsqueeze(1)) & (items >= 0).unsqueeze(1)

    def latest(values: Tensor, among: Tensor) -> Tensor:
        return torch.where(among, values.unsqueeze(-2), 1e9).amin(2)

    age, hours = latest(ages, same), latest((times[:, -1:] - times).clamp(min=0).float() / 3600, same)
    features = [torch.ones_like(age), (1 + age).log(), (1 + hours).log(), same.float().sum(2).clamp(min=1).log()]
    for code in range(1, min(num_types, _MOST_TYPES) + 1):
        typed = ((types >= code if code == _MOST_TYPES else types == code) & (items >= 0)).unsqueeze(1)
        typed_age = latest(ages, same & typed)
        since, had = (typed & (ages < age.unsqueeze(2))).float().sum(2), (typed_age < length).float()
        features += [had, had * (1 + typed_age).log(), (1 + since).log()]
    return torch.cat([scored, torch.stack(features, dim=2)], dim=2)
