"""Keeps a verb's `out` away from every file that the command or its run depends on."""

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError


def refuse_inputs(out: Location, inputs: Iterable[str | Location | None], run: RunFolder) -> None:
    """Refuses an `out` that is one of the `inputs`, or would become part of one.

    An input is a file, a folder or a glob. Links count as what they lead to. A log whose folder holds the `run` is not
    read from there.
    """
    for given in dict.fromkeys(filter(None, inputs)):  # each once, since a folder is walked
        place = given if isinstance(given, Location) else Location.parse(given)
        around_run = _is_within(out, run.root) and _is_within(run.root, place)
        if place.scheme == out.scheme and not around_run and _covers(place, out):
            raise UserError(
                f"out={out} would change {place}, which is an input or part of the run. Name another place."
            )


def refuse_run_in_log(folder: RunFolder, path: str | None) -> None:
    """Refuses a run in the very folder of a log that would take in its files. Those of a subfolder are skipped."""
    log = Location.parse(path) if path else None
    if log is None or folder.root not in (log, log.parent):
        return
    if any(_covers(log, file) for file in (folder.identity, folder.history)):
        raise UserError(f"The files of run.dir={folder.root} would join those of data.path. Choose a folder within it.")


def files_of_run(folder: RunFolder) -> list[Location]:
    """All that training wrote or will write, with the run's refits."""
    return [*folder.contents, folder.leases, folder.tensorboard, folder.root / "refit-[0-9]*"]


def _is_within(place: Location, folder: Location) -> bool:
    return place.path.startswith(f"{folder.path}/")


def _covers(place: Location, out: Location) -> bool:
    if not place.is_local:
        return _matches(out.path, place.path)
    target = os.path.realpath(out.path)
    if _matches(out.path, place.path) or _matches(target, os.path.realpath(place.path)):
        return True
    if not os.path.exists(target):
        return False
    # Files in a folder or a glob may be links of their own.
    found = map(Location, {place.path, *glob.glob(place.path, recursive=True)})
    files = (file for match in found for file in (match.files() if match.is_folder() else [match]))
    return any(os.path.realpath(file.path) == target for file in files)


def _matches(path: str, pattern: str) -> bool:
    """Whether `path` is, or lies within, something that `pattern` names literally or as a glob."""
    names, wanted = path.split("/"), pattern.split("/")
    if "**" in wanted:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return len(names) >= len(wanted) and all(a == b or fnmatchcase(a, b) for a, b in zip(names, wanted, strict=False))
