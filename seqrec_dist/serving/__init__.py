"""Puts a saved model to work: lists, evaluation on other data, the Python model and the ONNX export."""
