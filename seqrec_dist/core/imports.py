"""Users' own code, named by an import path such as `pkg.module:Name`."""

import os
import pkgutil
import re
import socket
import sys
from collections.abc import Iterable
from typing import Any

from seqrec_dist.errors import UserError


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*", name))


def import_object(key: str, path: str) -> Any:
    """The class or function at `path`, which is the value of the setting `key`."""
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise UserError(
            f"Cannot import {key}={path} on {socket.gethostname()}: {error}. It must be defined in a module that is "
            "installed, in the current folder or on PYTHONPATH, on every machine."
        ) from error
    if not callable(found):
        raise UserError(f"{key}={path} is a {type(found).__name__}, and must be a class or a function.")
    return found


def refuse_untrusted(key: str, name: str, trust_code: bool) -> None:
    """Refuses a saved import path unless the user trusts it, since importing runs code that its author chose."""
    if is_import_path(name) and not trust_code:
        raise UserError(
            f"This run was saved with {key}={name}, and importing that runs its code. If you trust the run, "
            "add trust_code=true, or in Python trust_code=True."
        )


def search_path() -> tuple[str, ...]:
    """The folders in which this process looks for modules, in a form that holds in any working directory."""
    return tuple(map(os.path.abspath, sys.path))


def extend_search_path(folders: Iterable[str]) -> None:
    """Lets a worker find the modules that its driver found. The worker's own folders keep their precedence."""
    known = search_path()
    sys.path += [folder for folder in folders if folder not in known]
