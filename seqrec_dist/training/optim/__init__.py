"""The dense weights' optimisation: the DeepSpeed engine, precision, the schedule and the average."""
