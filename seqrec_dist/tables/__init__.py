"""The item table, whose rows are split between the workers, and its optimizers."""
