"""A tensor that a graph has saved is changed before the backward pass."""
