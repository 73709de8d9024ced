"""The cures are the same for both passes."""

from gradwhy.edits.cures import cures as candidates

__all__ = ["candidates"]
