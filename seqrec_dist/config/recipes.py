"""Reads and writes recipes: YAML files of settings, among them those that ship and each run's `config.yaml`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.config.schema import Settings, Values, flatten, literal
from seqrec_dist.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package, and a checkout has them beside it.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# A run writes every section. These together tell a copy of its file from a recipe that a person wrote.
_SECTIONS_OF_A_RUN = {"data", "run", "checkpoint", "cluster", "tune"}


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
    return Recipe(values, name, from_run, str(file))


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
