"""Test the model itself, on a replay of a traced step."""
