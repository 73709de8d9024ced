"""Clipping that no update feels."""
