"""A NaN or an infinity from the forward pass."""
