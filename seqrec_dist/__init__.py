"""Next-item recommenders, from a raw log to recommendations, on one laptop or a Ray cluster.

run = seqrec_dist.fit(frame, model="dt4sr")
model = seqrec_dist.load(run.dir)
model.recommend([["item-a", "item-b"]], k=10)
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # importing this package must stay quick, since every command does it
    from seqrec_dist.serving.recommender import Recommender
    from seqrec_dist.train import Run

__version__ = "0.2.0"


def fit(log: Any, *arguments: str, **settings: Any) -> "Run":
    """Trains on a pandas, Polars or Arrow table, or on the log at a path.

    `arguments` are a recipe and `key=value` texts. A keyword is a section, as in `train={"epochs": 5}`; the name of a
    model or loss, as in `model="dt4sr"`; or the last part of a key, as in `epochs=5`.
    """
    from seqrec_dist.config.given import spell_out
    from seqrec_dist.train import train

    return train(
        *arguments, f"data.path={os.fspath(log)}" if isinstance(log, str | os.PathLike) else log, **spell_out(settings)
    )


def load(path: str | os.PathLike[str], trust_code: bool = False) -> "Recommender":
    """The model that a run serves, or the one in a model's folder, at a path or URI.

    One with a user's own encoder needs `trust_code`, since loading it imports the module that its files name.
    """
    from seqrec_dist.core.storage import Location
    from seqrec_dist.runs.finished import describe_served, served_model, trusted, with_current
    from seqrec_dist.serving.recommender import Recommender

    place = Location.parse(path)
    return with_current(
        lambda: trusted(served_model(place), trust_code),
        lambda saved: Recommender(saved, describe_served(place, saved)),
    )
