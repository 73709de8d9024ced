"""Optimizers that lose their state or their schedule."""
