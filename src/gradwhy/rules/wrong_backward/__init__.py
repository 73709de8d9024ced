"""A custom backward that is not the derivative."""
