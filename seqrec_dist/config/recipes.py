"""Reads and writes recipes: YAML files of settings, among them those that ship and each run's `config.yaml`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.config.schema import Settings, Values, entry_of, flatten, literal
from seqrec_dist.core.environment import refers_to_environment
from seqrec_dist.data.settings import PATHS
from seqrec_dist.errors import UserError
from seqrec_dist.models.settings import OPTIONS
from seqrec_dist.tuning.settings import SPACE

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package, and a checkout has them beside it.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# A run writes every section. These together tell a copy of its file from a recipe that a person wrote.
_SECTIONS_OF_A_RUN = {"data", "run", "checkpoint", "cluster", "tune"}
# Text that is no secret, since it must be a place, which is printed anyway, or a date.
_PLACES = (*(f"data.{key}" for key in PATHS), "run.dir", "train.init_from", "out", "allow", "deny", "compare")
_DATES = ("data.cut", "data.valid_cut", "train.old_until", "eval.valid_after")


@dataclass(frozen=True)
class Recipe:
    """The values of a YAML file.

    `name` is set for a recipe that ships. `from_run` tells that a run wrote the values, and not the user.
    """

    values: Values = field(default_factory=dict)
    name: str | None = None
    from_run: bool = False
    file: str | None = None


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _SHIPPED.glob("*.yaml"))


def read_recipe(path_or_name: str) -> Recipe:
    """Reads a recipe by path or by name. A file wins over a shipped recipe of the same name."""
    from seqrec_dist.core.storage import Location  # pyarrow is slow to import, and --help needs none of it

    file, name = Location.parse(path_or_name), None
    if not file.is_file():
        if (name := path_or_name.removesuffix(".yaml")) not in recipe_names():
            raise UserError(
                f"{path_or_name} is neither a YAML file nor a recipe. The recipes are: {', '.join(recipe_names())}."
            )
        file = Location.parse(_SHIPPED / f"{name}.yaml")
    try:
        content = OmegaConf.to_container(OmegaConf.create(file.read().decode("utf-8-sig")))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError, AssertionError) as error:
        raise UserError(f"The recipe {path_or_name} is not YAML with settings in it: {error}") from error
    if not isinstance(content, dict) or (len(content) == 1 and None in content.values()):
        raise UserError(
            f"The recipe {path_or_name} does not hold settings. To train on a log, give it as data.path={path_or_name}."
        )
    in_run = file.name == "config.yaml" and (file.parent / "run.json").is_file()
    from_run = in_run or content.keys() >= _SECTIONS_OF_A_RUN
    # A run cannot vouch for itself.
    values = {key: value for key, value in flatten(content) if not (from_run and key == "trust_code")}
    return Recipe(without_secrets(values), name, from_run, str(file))


def without_secrets(values: Values) -> dict[str, Any]:
    """These values in a form that puts no secret from the environment into the settings, which a run stores.

    In `model.options`, `${oc.env:NAME}` stays a reference until the encoder is built. A number, a choice, a date or a
    place takes the variable's value. Other text is refused, since the run's data depends on it and must record it.
    """
    kept = dict(values)
    for key in filter(lambda key: refers_to_environment(values[key]), values):
        name = key.removeprefix(SPACE)
        entry = entry_of(name)
        if name.startswith(OPTIONS):
            kept[key] = literal(values[key])
        elif entry.kind in (str, str | None) and not entry.option.choices and name not in (*_PLACES, *_DATES):
            raise UserError(
                f"{key} reads the environment, and its value would be stored in the run's files. If it is no secret, "
                f'write it out, or give it as an argument: {name}="$NAME".'
            )
    return kept


def settings_yaml(settings: Settings) -> str:
    """A run's `config.yaml`: a recipe that gives these settings back, but for the trust in its code."""
    return OmegaConf.to_yaml(literal({name: value for name, value in asdict(settings).items() if name != "trust_code"}))


def recipe_yaml(values: Values) -> str:
    """A recipe of these values alone, so that the other settings keep their defaults."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return OmegaConf.to_yaml(sections)
