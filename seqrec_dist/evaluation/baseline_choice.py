"""Which baselines stand beside a model on a log. Deciding that needs no torch."""

from seqrec_dist.data.dataset import Manifest
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import BASELINES, EvalSettings

# PCTM counts ten pairs for each event, and holds them all in memory.
_MOST_PCTM_EVENTS = 2_000_000


def baselines_for(settings: EvalSettings, manifest: Manifest) -> list[str]:
    """Those that were asked for, or else all that can tell something here at a small cost."""
    timed = manifest.train_until is not None
    if settings.baselines is None:
        suits = {
            "recent": timed,
            "repeat": not settings.exclude_seen,
            "pctm": manifest.train_events <= _MOST_PCTM_EVENTS,
        }
        return [name for name in BASELINES if suits.get(name, True)]
    if "recent" in settings.baselines and not timed:
        raise UserError("eval.baselines has recent, which needs times, and this log has none. Leave it out.")
    return list(dict.fromkeys(settings.baselines))
