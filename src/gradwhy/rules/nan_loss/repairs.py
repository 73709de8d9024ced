"""The cures are the same for both passes."""

from gradwhy.repair.operators.cures import cures as candidates

__all__ = ["candidates"]
