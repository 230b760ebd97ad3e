"""Scores over the sharded table: a target's rank, and the best K items."""
