"""Turns events into a prepared dataset."""
