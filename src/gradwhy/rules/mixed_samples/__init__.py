"""Outputs that depend on other samples."""
