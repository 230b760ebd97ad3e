"""From a raw log to a prepared dataset, and from that to sequences."""
