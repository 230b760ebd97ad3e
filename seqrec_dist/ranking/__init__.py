"""Ranks over the sharded table, and the metrics made from them."""
