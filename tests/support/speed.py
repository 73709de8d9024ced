"""Split a test's parameters between `make test`, `make test-slow` and a run of all cases."""

import os

import pytest


def sampled(values, every, always=()):
    """All of them with `ALL_CASES=1`. They would take CI beyond its limit of time."""
    return [one for at, one in enumerate(values) if not at % every or one in always or os.environ.get("ALL_CASES")]


def slow_except(values, quick):
    """The values as parameters, marked `slow` unless they are among `quick`."""
    values = list(values)
    assert all(value in values for value in quick), quick
    return [pytest.param(value, marks=[] if value in quick else pytest.mark.slow) for value in values]
