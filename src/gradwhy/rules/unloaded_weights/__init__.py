"""Checkpoints that do not arrive."""
