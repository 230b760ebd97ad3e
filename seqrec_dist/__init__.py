"""Next-item recommenders, from a raw log to metrics, on one laptop or a Ray cluster."""
