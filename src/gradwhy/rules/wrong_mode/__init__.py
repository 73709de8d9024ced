"""Dropout and batch norm in the wrong mode."""
