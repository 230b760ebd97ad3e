"""Sequence encoders. They know nothing of distribution."""
