"""Where a run or a search lives when the user names no `run.dir`."""

import hashlib
import json
import re
from typing import Any

from seqrec_dist.config.given import Given
from seqrec_dist.config.schema import compose, fixed_values
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.runs.data import Data, log_digest


def default_run_folder(data: Data, given: Given) -> str:
    """Depends on the data and on what the user gave, and on no default, so that no upgrade moves it.

    A shipped recipe counts by its name, since its values are ours.
    """
    own = given.arguments if given.recipe.name else given.values
    values = fixed_values(compose(given.values))
    fingerprint = data.manifest.fingerprint if isinstance(data, Dataset) else None
    return default_folder(data, fingerprint, given.recipe.name, [(k, values[k]) for k in sorted(own) if k in values])


def default_folder(data: Data, *distinctions: Any) -> str:
    """`~/seqrec_runs/NAME-HASH`, where the hash covers the log's content and the `distinctions`."""
    name = re.sub(r"[^\w-]+", "-", (data.folder if isinstance(data, Dataset) else data).name.split(".")[0])
    digest = hashlib.sha256(json.dumps([log_digest(data), *distinctions]).encode()).hexdigest()
    return f"~/seqrec_runs/{name}-{digest[:10]}"
