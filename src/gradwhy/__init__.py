"""Explain PyTorch autograd faults, down to the line and the variable."""

__version__ = "0.1.0"
