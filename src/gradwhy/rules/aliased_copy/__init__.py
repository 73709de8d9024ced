"""Copies of weights that are none."""
