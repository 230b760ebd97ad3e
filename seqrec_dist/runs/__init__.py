"""A run's life on the driver: its settings, identity and data, training it, and opening it when finished."""
