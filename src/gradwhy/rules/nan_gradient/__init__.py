"""A NaN or an infinity from the backward pass."""
