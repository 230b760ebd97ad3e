"""The ways in which a run ends early without a bug being the cause."""


class UserError(Exception):
    """Bad data, a bad setting or a missing resource. Shown without a traceback and never retried."""


class Stopped(Exception):
    """A signal asked the run to stop, and it did so after saving a checkpoint."""
