"""The colours of the gradient map's page: a norm's shade follows its logarithm."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradwhy.model.gradient_map import Term
from gradwhy.report.folding import Row

SHADES = 6
_DECADES = 6  # below the largest norm, all get the lightest shade


class Heat:
    def __init__(self, rows: Sequence[Row]) -> None:
        norms = (row.gradient(term) for row in rows for term in row.first.gradients)
        powers = [math.log10(norm) for norm in norms if norm and math.isfinite(norm)] or [0.0]
        self._top = max(powers)
        self._width = max(1.0, min(_DECADES, self._top - min(powers))) / SHADES

    @property
    def bounds(self) -> list[float]:
        """The largest norm of each shade, lightest first."""
        return [10 ** (self._top - self._width * steps) for steps in reversed(range(SHADES))]

    def shade(self, row: Row, term: Term) -> str:
        """The class of a cell."""
        if term.name not in row.first.gradients:
            return "pathless"
        norm = row.gradient(term.name)
        if norm is None:
            return "unmeasured"
        if not norm or not math.isfinite(norm):
            return "dead"
        return f"heat-{max(1, SHADES - max(0, int((self._top - math.log10(norm)) / self._width)))}"
