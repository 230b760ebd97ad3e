"""What the user gave: a recipe, `key=value` arguments, and from Python keywords and a table."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from numbers import Integral, Real
from typing import Any, Self

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.config.recipes import Recipe, read_recipe, without_secrets
from seqrec_dist.config.schema import ENTRIES, SECTIONS, Values, entry_of, flatten, literal
from seqrec_dist.data.ids import plain_ids
from seqrec_dist.data.settings import Tables
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import TARGETS


@dataclass(frozen=True)
class Given:
    """A recipe and the arguments after it.

    `arguments` are the `key=value` texts and the keywords. They win over the recipe.
    `inherited` are values of the run that `train.init_from` names. They stand where nothing is given.
    """

    recipe: Recipe = field(default_factory=Recipe)
    arguments: Values = field(default_factory=dict)
    inherited: Values = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        return {**self.recipe.values, **self.arguments}

    @property
    def stated(self) -> dict[str, Any]:
        """The values that the user wrote, which those of a run's `config.yaml` are not."""
        return dict(self.arguments) if self.recipe.from_run else self.values

    def with_values(self, values: Values) -> Self:
        """With these as further arguments. Their text is taken as it is."""
        return replace(self, arguments={**self.arguments, **literal(values)})


def read_given(arguments: Sequence[str] = (), sections: Mapping[str, Any] | None = None) -> Given:
    """Reads `[RECIPE] [key=value ...]`, and then nested `sections`. Later ones win, and an unknown key is refused."""
    recipe = Recipe()
    values: dict[str, Any] = {}
    for index, argument in enumerate(arguments):
        if assignment := re.fullmatch(r"([\w.+-]+)=(.*)", argument, re.DOTALL):
            values.update(flatten({assignment[1]: _parse_value(assignment[1], assignment[2])}))
        elif index == 0 and not argument.startswith("-"):
            recipe = read_recipe(argument)
        else:
            raise UserError(f"Cannot read the argument {argument}. The form is [RECIPE] [key=value ...]; see --help.")
    keywords = {key: _plain(value) for key, value in _with_lists_as_text(dict(flatten(sections or {}))).items()}
    recipe = replace(recipe, values=_with_lists_as_text(recipe.values))
    given = Given(recipe, without_secrets(values)).with_values(keywords)
    for key in given.values:
        entry_of(key)
    return given


def split_table(arguments: Sequence[Any]) -> tuple[Any, list[str]]:
    """A verb's arguments as the table among them, if any, and the rest."""
    tables = [argument for argument in arguments if not isinstance(argument, str | os.PathLike)]
    if len(tables) > 1:
        raise UserError("Give one table at most, and settings as text or by keyword.")
    return next(iter(tables), None), [_plain(word) for word in arguments if isinstance(word, str | os.PathLike)]


def with_further_tables(table: Any, sections: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Takes the tables that stand for held-out events or the catalog out of `sections`, and joins the log's."""
    values, further = dict(flatten(sections)), {}
    for part, key in (("valid", "data.valid_path"), ("test", "data.test_path"), ("items", "data.items")):
        if not isinstance(values.get(key), str | os.PathLike | None):
            further[part], values[key] = values[key], None
    return Tables(table, **further) if further else table, values


def spell_out(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `model="dt4sr"` into `model.name`, `epochs=5` into `train.epochs`, and `test=` into `data.test_path`.

    Sections stay as they are. Of `data.targets` and `eval.targets`, the value tells which is meant.
    """
    spelled = {}
    for word, value in keywords.items():
        matches = [key for key in ENTRIES if key in (f"{word}.name", f"data.{word}_path") or key.endswith(f".{word}")]
        if word == "targets":
            matches = ["eval.targets" if isinstance(value, str) and value in TARGETS else "data.targets"]
        is_section = word in SECTIONS and isinstance(value, Mapping)
        spelled[matches[0] if len(matches) == 1 and not is_section else word] = value
    return spelled


def _parse_value(key: str, text: str) -> Any:
    if key in ENTRIES and ENTRIES[key].kind in (str, str | None) and text != "null":
        # Paths and column names are text as typed: YAML would turn `007` into 7 and `no` into False.
        return literal(re.sub(r"""^(['"])((?:(?!\1).)*)\1$""", r"\2", text))
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore[index,call-overload]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read the value in {key}={text}.") from error


def _plain(value: Any) -> Any:
    """A Python value as YAML would give it: no NumPy types, and paths, dates, classes and functions as text."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | date):
        return str(value)
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(str(value))  # through its text, float32's 0.1 is 0.1 and not 0.10000000149
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, list | tuple | set | range) or getattr(value, "ndim", 0) == 1:
        return [_plain(element) for element in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def _with_lists_as_text(values: Values) -> dict[str, Any]:
    """`allow`, `deny` and `data.time` are text, which may also name one thing. A list takes the form that is typed."""
    keys = (key for key in ("allow", "deny", "data.time") if not isinstance(values.get(key), str | os.PathLike | None))
    lists = {
        key: plain_ids(values[key])
        for key in keys
        if isinstance(values[key], Iterable) or hasattr(values[key], "columns")
    }
    return {**values, **{key: json.dumps(list(map(str, listed)), ensure_ascii=False) for key, listed in lists.items()}}
