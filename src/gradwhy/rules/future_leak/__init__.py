"""Outputs that see their own targets."""
