"""References to environment variables in settings, written as OmegaConf's `${oc.env:NAME}`."""

import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqrec_dist.errors import UserError

# An odd number of backslashes before it makes it plain text.
_REFERENCE = re.compile(r"(?<!\\)(\\\\)*\$\{\s*oc\.env\b")


def refers_to_environment(value: Any) -> bool:
    """Whether this text, or any within this list or mapping, holds a reference."""
    if isinstance(value, dict | list):
        return any(map(refers_to_environment, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_REFERENCE.search(value))


def from_environment(key: str, value: Any) -> Any:
    """The value of the setting `key`, with this process's variables in place of its references."""
    if not refers_to_environment(value):
        return value
    try:
        return OmegaConf.to_container(OmegaConf.create([value]), resolve=True)[0]  # type: ignore[index]
    except OmegaConfBaseException as error:
        raise UserError(
            f"Cannot read {key}={value}: {str(error).splitlines()[0]}. The run does not store what comes from the "
            "environment, so set the variable wherever the model is trained or used."
        ) from error
