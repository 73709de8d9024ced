"""Ranks whose weights part."""
