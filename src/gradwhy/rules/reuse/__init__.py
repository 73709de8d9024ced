"""A backward pass enters a graph that an earlier one went through."""
