"""Runs a verb on the simulated GPU: `python -m tests.accelerator.simulator VERB [key=value ...]`."""

from seqrec_dist import cli
from tests.accelerator import simulator

simulator.install()
cli.main()
