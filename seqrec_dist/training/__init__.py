"""The step, the loop and checkpoints. Only this package imports DeepSpeed."""
