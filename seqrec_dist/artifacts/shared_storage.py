"""The check, as workers start, that all of them see the driver's files."""

import socket

from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError


def require_files(files: dict[str, Location], group: Group) -> None:
    """Refuses to go on unless every worker sees these files.

    `files` has a file that the driver sees for each setting that names a place.
    """
    problems = []
    for key, file in files.items():
        try:
            cause = None if file.is_file() else f"{file} is not there"
        except (OSError, UserError) as error:
            cause = str(error)
        if cause:
            problems.append(f"Worker {group.rank} on {socket.gethostname()} cannot see {key}: {cause}.")
    if problems := [problem for found in group.gather(problems) for problem in found]:
        raise UserError(
            f"{problems[0]} Use an s3:// or gs:// URI that every node has credentials for, or a disk that is mounted "
            "at the same path on all."
        )
