"""A gradient that is exactly zero in every step."""
