"""Composes every component's settings, and reads them from a recipe and `key=value` arguments."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields, is_dataclass
from datetime import date
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.core.options import Option
from seqrec_dist.errors import UserError
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.serving.settings import ServingSettings
from seqrec_dist.training.settings import WorkerSettings
from seqrec_dist.tuning.settings import SPACE, TuneSettings

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package, and a checkout has them beside it.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclass
class Settings(ServingSettings, WorkerSettings):
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    tune: TuneSettings = field(default_factory=TuneSettings)


# Dotted keys and their values, in the order in which they were given. Later ones win.
Given = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    kind: Any
    option: Option

    @property
    def shown(self) -> str:
        """The value as it would be typed."""
        if self.option.by_log:
            return "(by the log)"
        return "null" if self.value is None else str(self.value).lower().replace("'", "").replace(" ", "")


def entries(settings: Any, prefix: str = "") -> Iterator[Entry]:
    """Every setting under its dotted key."""
    declared: Field[Any]
    for declared in fields(settings):
        value = getattr(settings, declared.name)
        if is_dataclass(value):
            yield from entries(value, f"{prefix}{declared.name}.")
        else:
            yield Entry(prefix + declared.name, value, declared.type, declared.metadata["option"])


def recipe_names() -> list[str]:
    return sorted(file.stem for file in RECIPES.glob("*.yaml"))


def load_settings(arguments: Sequence[str] = (), sections: Mapping[str, Any] | None = None) -> Settings:
    """The defaults, then a recipe, then `key=value` arguments, then nested `sections`. Later ones win."""
    return compose(given_settings(arguments, sections or {}))


def given_settings(arguments: Sequence[str], sections: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The dotted keys and the values that the user gave, in order."""
    known = {entry.key: entry for entry in entries(Settings())}
    given: list[tuple[str, Any]] = []
    for index, argument in enumerate(map(str, arguments)):
        if assignment := re.fullmatch(r"([\w.+-]+)=(.*)", argument, re.DOTALL):
            given += _flatten({assignment[1]: _parse_value(assignment[1], assignment[2], known)})
        elif index == 0 and not argument.startswith("-"):
            given += read_recipe(argument)
        else:
            raise UserError(f"Cannot read the argument {argument}. The form is [RECIPE] [key=value ...]; see --help.")
    given += [(key, _literal(value)) for key, value in _flatten(sections)]
    for key, _ in given:
        _require_key(key.removeprefix(SPACE), list(known))
    return given


def compose(given: Given) -> Settings:
    """The defaults with these values in their place, checked."""
    known, config = {entry.key: entry for entry in entries(Settings())}, OmegaConf.structured(Settings)
    for key, value in given:
        _require_key(key.removeprefix(SPACE), list(known))
        if key.startswith(SPACE):
            continue
        try:
            if isinstance(known[key].value, list):
                value = list(value) if isinstance(value, list | tuple) else [v.strip() for v in str(value).split(",")]
            OmegaConf.update(config, key, value, merge=False)
        except OmegaConfBaseException as error:
            raise UserError(f"{key}={value} is not valid: it must be {_kind_name(known[key].kind)}.") from error
    try:
        settings = OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    assert isinstance(settings, Settings)
    settings.tune.space = {key.removeprefix(SPACE): value for key, value in given if key.startswith(SPACE)}
    _check(settings)
    settings.loss.resolve()
    settings.train.resolve()
    return settings


def split_table(arguments: Sequence[Any]) -> tuple[Any, list[str]]:
    """A verb's arguments as the table among them, if any, and the rest."""
    tables = [argument for argument in arguments if not isinstance(argument, str | Path)]
    if len(tables) > 1:
        raise UserError("Give one table at most, and settings as text or by keyword.")
    return next(iter(tables), None), [str(argument) for argument in arguments if isinstance(argument, str | Path)]


def spell_out(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `model="dt4sr"` into `model.name`, and `epochs=5` into `train.epochs`. Other keywords stay."""
    keys, spelled = [entry.key for entry in entries(Settings())], {}
    for word, value in keywords.items():
        matches = [key for key in keys if key == f"{word}.name" or key.endswith(f".{word}")]
        spelled[matches[0] if len(matches) == 1 and not isinstance(value, Mapping) else word] = value
    return spelled


def to_yaml(settings: Settings) -> str:
    """A recipe that gives these settings back."""
    return OmegaConf.to_yaml(_literal(asdict(settings)))


def recipe_yaml(given: Given, data_path: str | None) -> str:
    """A recipe of these settings alone, so that the others keep their defaults."""
    sections: dict[str, Any] = {}
    for key, value in [*given, ("data.path", _literal(data_path))]:
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return OmegaConf.to_yaml(sections)


def _parse_value(key: str, text: str, known: Mapping[str, Entry]) -> Any:
    if key in known and known[key].kind in (str, str | None) and text != "null":
        # Paths and column names are text as typed: YAML would turn `007` into 7 and `no` into False.
        return _literal(re.sub(r"""^(['"])((?:(?!\1).)*)\1$""", r"\2", text))
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore[index,call-overload]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read the value in {key}={text}.") from error


def _literal(value: Any) -> Any:
    """Keeps OmegaConf from taking `${...}` in a user's text for an interpolation."""
    if isinstance(value, dict):
        return {key: _literal(inner) for key, inner in value.items()}
    if isinstance(value, str | Path | date):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
    return value


def read_recipe(name: str) -> list[tuple[str, Any]]:
    from seqrec_dist.core.storage import Location  # pyarrow is slow to import, and --help needs none of it

    file = Location.parse(name)
    if not file.is_file():
        if name.removesuffix(".yaml") not in recipe_names():
            raise UserError(
                f"{name} is neither a YAML file nor a recipe. The recipes are: {', '.join(recipe_names())}."
            )
        file = Location.parse(RECIPES / f"{name.removesuffix('.yaml')}.yaml")
    try:
        content = OmegaConf.to_container(OmegaConf.create(file.read().decode("utf-8-sig")))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError, AssertionError) as error:
        raise UserError(f"The recipe {name} is not YAML with settings in it: {error}") from error
    if not isinstance(content, dict) or (len(content) == 1 and None in content.values()):
        raise UserError(f"The recipe {name} does not hold settings. To train on a log, give it as data.path={name}.")
    return list(_flatten(content))


def _flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif key in ("allow", "deny") and isinstance(value, list | tuple | set):
            yield f"{prefix}{key}", json.dumps(list(map(str, value)), ensure_ascii=False)
        else:
            yield f"{prefix}{key}", value


def _require_key(key: str, keys: list[str]) -> None:
    if key not in keys:
        raise UserError(f"There is no setting {key}. The nearest is {_nearest(key, keys)}; --help lists all.")


def _nearest(key: str, keys: list[str]) -> str:
    """`epochs` is nearest to `train.epochs`, although the whole keys differ much."""

    def likeness(other: str) -> float:
        pairs = ((key, other), (key.rpartition(".")[2], other.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return next((other for other in keys if other.startswith(f"{key}.")), None) or max(keys, key=likeness)


def _kind_name(kind: Any) -> str:
    names = {
        int: "a whole number",
        dict[str, Any]: "a mapping of settings",
        float: "a number",
        bool: "true or false",
        str: "text",
    }
    for plain, name in names.items():
        if kind in (plain, plain | None):
            return name
    return "a list, such as [1,5,10]" if kind == list[int] else "a list, such as [a,b]"


def _check(settings: Settings) -> None:
    for entry in entries(settings):
        for value in entry.value if isinstance(entry.value, list) else [entry.value]:
            if value == "":
                raise UserError(f"{entry.key} is empty. Give it a value, or leave it out.")
            if value is not None and (requirement := entry.option.unmet(value)):
                raise UserError(f"{entry.key}={entry.value} is not valid: it must be {requirement}.")
    for section in (settings.data, settings.model, settings.loss, settings.train, settings.eval, settings.cluster):
        section.check()
    if settings.train.compile and (settings.train.zero_stage == 3 or settings.loss.whole_catalog):
        raise UserError(
            "train.compile takes neither train.zero_stage=3 nor loss.name=softmax, whose steps hold collectives."
        )
