"""Folding a map, and the numbers in it, on made-up parameters."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwhy.model.gradient_map import Cause, Parameter
from gradwhy.model.words import amounts
from gradwhy.report.folding import fold
from gradwhy.trace.places import Frame

PARTS = st.lists(st.sampled_from([".a", ".b", ".ab", "[0]", "[1]", "[10]", "['k.x']"]), max_size=4)
NAMES = st.builds(lambda parts, last: "net" + "".join(parts) + last, PARTS, st.sampled_from([".weight", ".bias"]))


def parameter(name, line):
    cause = Cause(Frame("train.py", line), f"frozen on line {line}") if line else None
    return Parameter(name, len(name), "frozen" if line else "trained", cause, {} if line else {"loss": 2.0})


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(NAMES, st.integers(0, 3), min_size=1, max_size=80), st.integers(4, 30))
def test_rows_fit_lose_no_parameter_and_never_mix_fates(lines, room):
    parameters = [parameter(*pair) for pair in lines.items()]
    rows = fold(parameters, room)
    assert len(rows) <= room
    assert sorted(member.name for row in rows for member in row.members) == sorted(lines)
    assert all(len({member.cause for member in row.members}) == 1 for row in rows)
    for row in (row for row in rows if row.first.state == "trained"):
        assert row.gradient("loss") == pytest.approx(2 * math.sqrt(len(row.members)))


def test_blocks_that_fare_alike_are_given_as_ranges():
    lines = {f"net[{at}].{part}.weight": int(part == "b" or at == 7) for at in range(24) for part in "ab"}
    rows = fold([parameter(*pair) for pair in lines.items()], 24)
    assert [row.name for row in rows] == ["net[0-6,8-23].a", "net[0-6,8-23].b", "net[7]"]


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((20, 100), ["20", "100"]),
        ((4096, 7_000_000_000), ["4,096", "7.0 billion"]),
        ((3_400_000, 3_400_000), ["3.4", "3.4 million"]),
        ((3_390_000, 3_400_000), ["3.39", "3.40 million"]),
        ((3_399_999, 3_400_000), ["3,399,999", "3,400,000"]),
    ],
)
def test_counts_that_differ_never_read_the_same(counts, words):
    assert amounts(*counts) == words
