"""Applying edits, judging a trial, and choosing among repairs."""
