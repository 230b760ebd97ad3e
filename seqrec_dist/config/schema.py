"""Every component's settings in one frozen record, and the way from dotted keys to that record and back."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.core.options import Option, values_before
from seqrec_dist.data.settings import TYPE_WEIGHTS
from seqrec_dist.errors import UserError
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.models.settings import OPTIONS
from seqrec_dist.serving.settings import ServingSettings
from seqrec_dist.training.settings import WorkerSettings
from seqrec_dist.tuning.settings import SPACE, TuneSettings

# Values by dotted key, such as {"model.dim": 64}.
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Settings(ServingSettings, WorkerSettings):
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    tune: TuneSettings = field(default_factory=TuneSettings)


@dataclass(frozen=True)
class Entry:
    """A setting as it was declared."""

    key: str
    default: Any
    kind: Any
    option: Option

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, list) or self.kind == list[str] | None

    @property
    def shown(self) -> str:
        """The default as it would be typed."""
        if self.option.by_log:
            return "(by the log)"
        return "null" if self.default is None else str(self.default).lower().replace("'", "").replace(" ", "")


def _entries(section: Any, prefix: str = "") -> Iterator[Entry]:
    for declared in fields(section):
        default = getattr(section, declared.name)
        if is_dataclass(default):
            yield from _entries(default, f"{prefix}{declared.name}.")
        else:
            yield Entry(prefix + declared.name, default, declared.type, declared.metadata["option"])


ENTRIES = {entry.key: entry for entry in _entries(Settings())}
SECTIONS = {name: type(section) for name, section in vars(Settings()).items() if is_dataclass(section)}


def entry_of(key: str) -> Entry:
    """The declaration of a key. The keys within a mapping, such as `model.options`, share the mapping's."""
    if key.startswith(SPACE):
        entry_of(key.removeprefix(SPACE))
    name = next((prefix[:-1] for prefix in (SPACE, OPTIONS, TYPE_WEIGHTS) if key.startswith(prefix)), key)
    if name not in ENTRIES:
        raise UserError(f"There is no setting {key}. The nearest is {_nearest(key)}; --help lists all.")
    return ENTRIES[name]


def compose(values: Values) -> Settings:
    """The declared defaults with `values` in their place, each checked on its own.

    Text may hold OmegaConf's `${...}`, so text that is to stay as it is comes through `literal`. A run trains with
    what `runs.resolve` returns, and not with this: here the defaults that depend on the log are still open.
    """
    config = OmegaConf.structured(Settings)
    for node in (config, *(config[name] for name in SECTIONS)):
        OmegaConf.set_readonly(node, False)
    space = {key.removeprefix(SPACE): value for key, value in values.items() if key.startswith(SPACE)}
    for key, value in values.items():
        entry = entry_of(key)
        if entry.is_list and not isinstance(value, list) and (value is not None or entry.default is not None):
            value = [part.strip() for part in str(value).split(",")]
        try:
            OmegaConf.update(config, *((entry.key, space) if key.startswith(SPACE) else (key, value)), merge=False)
        except OmegaConfBaseException as error:
            inner = "a number" if key.startswith(TYPE_WEIGHTS) else "a number, text, or a list of them"
            kind = inner if key != entry.key else _kind_name(entry.kind)
            raise UserError(f"{key}={value} is not valid: it must be {kind}.") from error
    try:
        settings = OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}") from error
    assert isinstance(settings, Settings)
    for key, value in values_of(settings).items():
        if key in ENTRIES:
            _check_value(ENTRIES[key], value)
    return settings


def values_of(settings: Settings) -> dict[str, Any]:
    """Every value by its dotted key. `compose(literal(values_of(settings)))` gives the settings back."""
    return dict(flatten(asdict(settings)))


def fixed_values(settings: Settings) -> dict[str, Any]:
    """The values that cannot change when a run is resumed."""
    return {key: value for key, value in values_of(settings).items() if not entry_of(key).option.free}


def completed(stored: Values) -> dict[str, Any]:
    """Stored values, and for the keys that were added since, those that keep the behaviour of that time."""
    before = {name: values_before(section) for name, section in SECTIONS.items()}
    return dict(flatten(before)) | dict(stored)


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def literal(value: Any) -> Any:
    """Keeps OmegaConf from taking `${...}` in a user's text for an interpolation, also within mappings and lists."""
    if isinstance(value, Mapping):
        return {key: literal(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [literal(inner) for inner in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _check_value(entry: Entry, value: Any) -> None:
    for element in value if isinstance(value, list) else [value]:
        if element == "":
            raise UserError(f"{entry.key} is empty. Give it a value, or leave it out.")
        if element is not None and (requirement := entry.option.unmet(element)):
            raise UserError(f"{entry.key}={value} is not valid: it must be {requirement}.")


def _nearest(key: str) -> str:
    """`epochs` is nearest to `train.epochs`, although the whole keys differ much."""

    def likeness(other: str) -> float:
        pairs = ((key, other), (key.rpartition(".")[2], other.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return next((other for other in ENTRIES if other.startswith(f"{key}.")), None) or max(ENTRIES, key=likeness)


def _kind_name(kind: Any) -> str:
    names = {
        int: "a whole number",
        dict[str, Any]: "a mapping of settings",
        dict[str, float]: "a mapping, such as {purchase: 3}",
        float: "a number",
        bool: "true or false",
        str: "text",
    }
    for plain, name in names.items():
        if kind in (plain, plain | None):
            return name
    return "a list, such as [1,5,10]" if kind == list[int] else "a list, such as [a,b]"
