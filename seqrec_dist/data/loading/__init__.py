"""Feeds a prepared dataset's histories to training and evaluation."""
