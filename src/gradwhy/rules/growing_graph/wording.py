"""What `run` and `check` both say."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.model.findings import Finding
from gradwhy.model.words import quoted

NAME = "growing-graph"


def as_growth(finding: Finding) -> Finding:
    """The finding on a carrier, told as the growth that it causes."""
    message = f"{quoted(finding.variable)} carries the graph along, so every backward pass is longer than the last"
    return replace(finding, severity="warning", message=message)
