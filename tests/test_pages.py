import re

import pytest
from support import internals


def example(project, rule, section):
    return re.search(rf"## {section}\n.*?```python\n(.*?)```", project.gradwhy("explain", rule).out, re.DOTALL)[1]


@pytest.mark.parametrize("rule", internals.rule_names())
def test_faulty_example_draws_its_rule(rule, project):
    done = project.write(example(project, rule, "Faulty"), prelude="").report()
    assert done.places == [(rule, project.line())], done.err


@pytest.mark.parametrize("rule", internals.rule_names())
def test_a_rule_that_is_selected_alone_finds_its_example(rule, project):
    done = project.write(example(project, rule, "Faulty"), prelude="").report("run", "--select", rule)
    assert done.places == [(rule, project.line())], done.err


@pytest.mark.parametrize("rule", internals.rule_names())
def test_repaired_example_is_sound(rule, project):
    done = project.write(example(project, rule, "Repaired"), prelude="").report()
    assert (done.status, done.findings) == (0, []), done.err


def test_example_of_backpropagating_through_k_steps_is_sound(project):
    blocks = re.findall(r"```python\n(.*?)```", project.gradwhy("explain", "carried-state").out, re.DOTALL)
    done = project.write(blocks[1] + blocks[2], prelude="").report()
    assert (done.status, done.findings) == (0, []), done.err


def test_explain_lists_and_prints(project):
    assert [line.split()[0] for line in project.gradwhy("explain").out.splitlines()] == internals.rule_names()
    page = project.gradwhy("explain", "carried-state").out
    assert "detach_()" in page and "Variable(h.data)" in page
