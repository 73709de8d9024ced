"""Samples that are broadcast against each other."""
