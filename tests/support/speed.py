"""Split a test's parameters between `make test` and `make test-slow`."""

import pytest


def slow_except(values, quick):
    """The values as parameters, marked `slow` unless they are among `quick`."""
    values = list(values)
    assert all(value in values for value in quick), quick
    return [pytest.param(value, marks=[] if value in quick else pytest.mark.slow) for value in values]
