"""From a raw log to packed sequences."""
