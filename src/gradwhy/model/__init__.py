"""Recorded facts and findings: plain typed data, standard library only."""
