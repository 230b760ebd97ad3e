"""Negative samplers and losses."""
