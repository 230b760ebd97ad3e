"""Saving a run under way, and resuming it on any number of workers."""
