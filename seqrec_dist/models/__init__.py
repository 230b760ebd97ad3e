"""The models, a file for each. They know nothing of workers or devices."""
