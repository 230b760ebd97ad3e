"""Metrics, baselines and analyses, and the guard against testing on trained events."""
