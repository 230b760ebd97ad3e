"""What a run keeps: its folder, its lease and its saved model. Training and serving both use it."""
