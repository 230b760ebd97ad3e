"""Storage, ragged arrays, keyed randomness, dates and declared options. Nothing here imports torch."""
