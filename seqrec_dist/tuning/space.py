"""The points of a search space. The n-th depends on the space and the seed only, so a search can be extended."""

import math
import random
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from seqrec_dist.core import randomness
from seqrec_dist.errors import UserError
from seqrec_dist.tuning.settings import SPACE, TuneSettings

Point = dict[str, Any]
_DEFAULT_TRIALS, MOST_TRIALS = 20, 10_000


def points(settings: TuneSettings, whole_numbers: set[str], seed: int) -> list[Point]:
    """The points to try.

    A grid comes in a shuffled order, so that any first few are a fair sample. Ranges of `whole_numbers` round.
    """
    space = dict(sorted(settings.space.items()))
    if not space:
        raise UserError(f"Say what to search, such as {SPACE}model.dim=[32,64], here or in a recipe.")
    for key, values in space.items():
        if key.partition(".")[0] not in ("model", "loss", "train") or key in ("train.init_from", "train.refit"):
            raise UserError(f"{SPACE}{key}: only the settings of a model, its loss and its training can be searched.")
        if values == []:
            raise UserError(f"{SPACE}{key} is an empty list.")
    is_grid = all(isinstance(values, list) for values in space.values())
    size = math.prod(map(len, space.values())) if is_grid else math.inf
    trials = int(min(settings.trials or (size if is_grid else _DEFAULT_TRIALS), size))
    if trials > MOST_TRIALS:
        raise UserError(f"The search has {trials:,} trials, and the limit is {MOST_TRIALS:,}. Set tune.trials.")
    generator = random.Random(randomness.derive_seed(seed, "search"))
    return list(islice(_distinct(space, whole_numbers, generator, 100 * trials + 1000), trials))


def _distinct(space: dict[str, Any], whole_numbers: set[str], generator: random.Random, draws: int) -> Iterator[Point]:
    seen = set()
    for _ in range(draws):
        point = {key: _draw(key, values, key in whole_numbers, generator) for key, values in space.items()}
        if repr(point) not in seen:
            seen.add(repr(point))
            yield point


def _draw(key: str, values: Any, whole: bool, generator: random.Random) -> Any:
    if isinstance(values, list):
        return generator.choice(values)
    number = r"\s*(\d*\.?\d+(?:[eE][+-]?\d+)?)\s*"
    match = re.fullmatch(rf"(uniform|log)\({number},{number}\)", str(values))
    if not match or float(match[2]) >= float(match[3]) or (match[1] == "log" and not float(match[2])):
        raise UserError(f"{SPACE}{key}={values} must be a list, uniform(low,high), or log(low,high) with low above 0.")
    low, high, share = float(match[2]), float(match[3]), generator.random()
    value = low * (high / low) ** share if match[1] == "log" else low + (high - low) * share
    return round(value) if whole else min(max(float(f"{value:.3g}"), low), high)
