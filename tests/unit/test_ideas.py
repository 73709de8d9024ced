"""A bug of ours in one idea for a repair costs no other."""

from gradwhy.edits.ideas import at_most, independently
from gradwhy.rules import registry


def broken(*first):
    yield from first
    raise KeyError("ours")


def surviving(ideas, failures):
    rule = registry.create(registry.NAMES[0])
    rule.repairs = lambda evidence, source: ideas()
    return rule.candidates(None, None, failures.append)


def test_the_other_ideas_go_on_at_any_depth():
    failures = []
    inner = at_most(2, independently(broken("c"), iter("de")))
    assert surviving(lambda: independently(broken("a"), iter("b"), inner, broken(), iter("f")), failures) == [*"abcdf"]
    assert len(failures) == 3


def test_a_failure_before_any_idea_is_reported_once():
    failures = []
    assert surviving(lambda: 1 / 0, failures) == []
    assert [type(error) for error in failures] == [ZeroDivisionError]
