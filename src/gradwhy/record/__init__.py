"""Observing a live program. The only importer of torch."""
