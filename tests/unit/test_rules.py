"""Each rule on hand-built events: its finding, its first repair, and the good practice next to it."""

from dataclasses import FrozenInstanceError, replace

import pytest

from gradwhy.trace.calls import Value
from gradwhy.trace.events import Cleared, Gap, Read
from gradwhy.trace.facts import Overwritten, Write
from gradwhy.trace.recording import Need

SETUP = """
import torch
from torch import nn
net = nn.Linear(2, 2)
other = nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters())
"""
SGD = "torch.optim.SGD(net.parameters())"


def loop(*body, before=""):
    return SETUP + before + "\nfor x in data:\n" + "".join(f"    {line}\n" for line in body)


def with_net(run):
    weight = run.parameter("net.weight", "nn.Linear(2, 2)")
    return weight, run.optimizer("opt", SGD, weight)


def clear(run, *leaves, code="opt.zero_grad()"):
    run.show(Cleared(frozenset(leaves), run.site(code)))


def carry(run, select=None):
    run = run(loop("h = net(x + h)", "h.sum().backward()", "opt.step()", before="h = 0"), select)
    weight, optimizer = with_net(run)
    old = run.node("net(x + h)", weight)
    run.backward("h.sum().backward()", run.node("h.sum()", old, saves=False))
    run.update("opt.step()", optimizer)
    run.step = 2
    new = run.hold("h", run.node("net(x + h)", run.node("x + h", old, kind="AddBackward0", saves=False), weight))
    run.crash("freed", "h.sum().backward()", run.node("h.sum()", new, saves=False))
    return run


def test_carried_state(script):
    run = carry(script)
    assert run.blamed == [("carried-state", "h = net(x + h)")]
    assert run.findings[0].message == "`h` brings the graph of step 1 into step 2"
    assert run.repaired()[0] == ["h = h.detach()"]


def test_a_crash_of_a_rule_that_was_not_selected_is_silenced_and_not_unexplained(script):
    run = carry(script, select=["needless-retain"])
    assert (run.findings, run.collector.suppressed) == ([], 1)


@pytest.mark.parametrize(("select", "rules"), [(None, ["unexplained"]), (["shared-graph"], [])])
def test_a_crash_is_unexplained_only_if_all_that_could_explain_it_was_recorded(script, select, rules):
    run = script(loop("net(x).backward()"), select)
    run.crash("overwritten", "net(x).backward()", run.node("net(x)"), overwritten=Overwritten((2,), 1, 0))
    assert [finding.rule for finding in run.findings] == rules


def test_accumulated_loss(script):
    run = script(loop("total = total + net(x)", "total.backward()", before="total = 0"))
    weight, total = with_net(run)[0], None
    for step in run.steps(2):
        total = run.node("total + net(x)", total, run.node("net(x)", weight), kind="AddBackward0", saves=False)
        run.hold("total", total)
        run.backward("total.backward()", total) if step == 1 else run.crash("freed", "total.backward()", total)
    assert run.blamed == [("accumulated-loss", "total = total + net(x)")]
    assert run.repaired()[0] == ["total = total.detach()"]


@pytest.mark.parametrize(("trained", "repair"), [(True, "code = net(z)"), (False, "code = net(z).detach()")])
def test_stale_precompute_is_recomputed_only_if_its_source_learns(script, trained, repair):
    run = script(loop("(code * x).backward()", "opt.step()", before="code = net(z)"))
    weight = run.parameter("net.weight")
    optimizer = run.optimizer("opt", SGD, *[weight] * trained)
    code = run.hold("code", run.node("net(z)", weight))
    run.backward("(code * x).backward()", run.node("code * x", code))
    run.update("opt.step()", optimizer)
    run.step = 2
    run.crash("freed", "(code * x).backward()", run.node("code * x", code))
    assert run.blamed == [("stale-precompute", "code = net(z)")]
    assert run.repaired()[0] == [repair]


@pytest.mark.parametrize("updated", [False, True])
def test_shared_graph_is_retained_only_if_no_update_comes_between(script, updated):
    run = script(loop("y = net(x)", "y.sum().backward()", "opt.step()", "y.prod().backward()"))
    weight, optimizer = with_net(run)
    y = run.hold("y", run.node("net(x)", weight))
    run.backward("y.sum().backward()", run.node("y.sum()", y))
    if updated:
        run.update("opt.step()", optimizer)
    run.crash("freed", "y.prod().backward()", run.node("y.prod()", y))
    assert run.blamed == [("shared-graph", "y.sum().backward()")]
    assert run.findings[0].evidence["retain_graph_is_right"] is not updated
    assert (["y.sum().backward(retain_graph=True)"] in run.repaired()) is not updated


@pytest.mark.parametrize(("steps", "pause", "found"), [(9, None, True), (8, None, False), (12, 6, False)])
def test_growing_graph_needs_eight_steps_of_unbroken_growth(script, steps, pause, found):
    run = script(loop("h = net(h)", "h.backward(retain_graph=True)", before="h = 0"), ["growing-graph"])
    weight, h = with_net(run)[0], None
    for step in run.steps(steps):
        h = run.hold("h", run.node("net(h)", h, weight))
        run.backward("h.backward(retain_graph=True)", h, retains=True)
        if step == pause:
            run.show(Gap())
    assert run.blamed == [("growing-graph", "h = net(h)")] * found
    assert bool(run.searches) == found and run.dispatch.is_undecided != found
    if found:
        assert run.findings[0].evidence["nodes_per_step"] == 2 and run.repaired()[0] == ["h = h.detach()"]


@pytest.mark.parametrize("silently", [False, True])
def test_step_before_backward(script, silently):
    run = script(loop("y = net(x)", "opt.step()", "y.sum().backward()"))
    weight, optimizer = with_net(run)
    y = run.hold("y", run.node("net(x)", weight))
    run.update("opt.step()", optimizer)
    weight.silent_update, y.overwritten = (
        optimizer.last_update,
        (Overwritten((2, 2), 1, 0, leaf=weight, silently=silently),),
    )
    loss = run.node("y.sum()", y)
    run.backward("y.sum().backward()", loss) if silently else run.crash("overwritten", "y.sum().backward()", loss)
    assert run.blamed == [("step-before-backward", "opt.step()")]
    assert run.findings[0].evidence["silent"] is silently
    assert run.repaired()[0] == []  # it only moves a line: the loss trains those weights, and a detach would end that


def test_inplace_write_is_the_write_to_the_saved_storage(script):
    run = script(loop("y = net(x).exp()", "z.mul_(2)", "y.add_(1)", "y.sum().backward()"))
    y = run.node("net(x).exp()", with_net(run)[0])
    y.overwritten = (Overwritten((2,), 1, 0, True, range(64, 72)),)
    run.writes = [
        Write(run.site(code), "add_", at, (2,), 0, 0, 1) for code, at in (("z.mul_(2)", 8), ("y.add_(1)", 64))
    ]
    run.crash("overwritten", "y.sum().backward()", run.node("y.sum()", y))
    assert run.blamed == [("inplace-write", "y.add_(1)")]
    assert run.repaired()[0] == ["y = y.add(1)"]


def test_a_write_to_a_leaf_is_hidden_from_autograd(script):
    run = script(loop("w -= w.grad"))
    run.crash("illegal-write", "w -= w.grad", message="a leaf Variable that requires grad is being used")
    assert run.blamed == [("inplace-write", "w -= w.grad")]
    assert run.repaired() == [["with torch.no_grad():", "w -= w.grad"]]


@pytest.mark.parametrize("seen", [True, False])
def test_severed_graph_blames_only_a_cut_that_was_seen(script, seen):
    run = script(loop("y = net(x).detach()", "loss = (y - x.detach()).sum()", "loss.backward()"))
    data = Value(None, (2,))
    result = run.value("net(x)", "linear", data, with_net(run)[0] if seen else data)
    run.value("(y - x.detach()).sum()", "sum", run.value("net(x).detach()", "detach", result))
    run.crash("no-graph", "loss.backward()")
    assert run.blamed == [("severed-graph", "y = net(x).detach()") if seen else ("unexplained", "loss.backward()")]
    assert run.repaired() == [["y = net(x)"]] * seen


def test_gradients_that_were_left_off_are_switched_on_in_each_step(script):
    run = script(loop("net(x).backward()", before="torch.set_grad_enabled(False)"))
    run.crash("no-graph", "net(x).backward()", grad_enabled=False)
    assert run.blamed == [("severed-graph", "torch.set_grad_enabled(False)")]
    assert run.repaired()[-1] == ["torch.set_grad_enabled(True)"]


TWO_NETS = loop("opt.zero_grad()", "goal = other(x)", "(net(x) - goal).backward()", "opt.step()")


def train_beside(run, steps, **fields):
    (weight, optimizer), idle = with_net(run), run.parameter("other.weight", "other = nn.Linear(2, 2)", **fields)
    for _ in run.steps(steps):
        clear(run, weight)
        goal = run.node("other(x)", idle)
        loss = run.node("net(x) - goal", run.node("net(x)", weight), goal, kind="SubBackward0", saves=False)
        run.backward("(net(x) - goal).backward()", loss)
        run.update("opt.step()", optimizer)
    run.end()
    return run


def test_untrained_parameter(script):
    run = train_beside(script(TWO_NETS), 8)
    assert run.blamed == [("untrained-parameter", f"opt = {SGD}")]
    assert run.repaired()[0] == ["opt = torch.optim.SGD([*net.parameters(), *other.parameters()])"]
    assert train_beside(script(TWO_NETS), 7).blamed == []


def test_wasted_backward_needs_a_sign_that_the_network_is_meant_to_stay(script):
    run = train_beside(script(TWO_NETS), 8, in_eval_mode=True)
    assert run.blamed == [("wasted-backward", "goal = other(x)")]
    assert ["(net(x) - goal.detach()).backward()"] in run.repaired()


@pytest.mark.parametrize(("steps", "found"), [(16, True), (15, False)])
def test_starved_parameter_needs_sixteen_updates(script, steps, found):
    run = script(loop("opt.zero_grad()", "net(other(x).detach()).backward()", "opt.step()"))
    weight, starved = run.parameter("net.weight"), run.parameter("other.weight")
    optimizer = run.optimizer("opt", SGD, weight, starved)
    cut = run.value("other(x).detach()", "detach", run.value("other(x)", "linear", starved))
    run.value("net(other(x).detach())", "linear", cut, weight)
    for _ in run.steps(steps):
        clear(run, weight)
        run.backward("net(other(x).detach()).backward()", run.node("net(other(x).detach())", weight))
        run.update("opt.step()", optimizer, fed=[weight])
    run.end()
    assert run.blamed == [("starved-parameter", "net(other(x).detach()).backward()")] * found
    assert not found or run.repaired() == [["net(other(x)).backward()"]]


def train_without_clearing(run, decay=None):
    weight, optimizer = with_net(run)
    for _ in run.steps(12):
        run.backward("net(x).backward()", run.node("net(x)", weight))
        run.update("opt.step()", optimizer)
        if decay:
            run.show(Read(weight, run.site(decay), purpose="change"))
    run.end()
    return run


def test_stale_gradient_is_announced_once_and_its_count_goes_on(script):
    run = train_without_clearing(script(loop("net(x).backward()", "opt.step()")))
    assert run.blamed == [("stale-gradient", "opt.step()")]
    assert run.announced == run.findings and run.announced[0].count == 11
    assert run.repaired()[0] == ["opt.zero_grad()"]


def test_gradients_that_are_decayed_on_purpose_are_not_stale(script):
    run = script(loop("net(x).backward()", "opt.step()", "net.weight.grad.mul_(0.5)"))
    assert train_without_clearing(run, "net.weight.grad").blamed == []


@pytest.mark.parametrize(("container", "found"), [("list", True), ("bounded", False)])
def test_held_graph_spares_a_bounded_container(script, container, found):
    run = script(loop("y = net(x)", "y.backward()", "log.append(y)", before="log = []"), ["held-graph"])
    weight = with_net(run)[0]
    for _ in run.steps(10):
        y = run.node("net(x)", weight)
        run.alive.append(run.backward("y.backward()", y))
        run.hold("log", y, container)
    assert run.blamed == [("held-graph", "log.append(y)")] * found
    assert not found or run.repaired()[0] == ["log.append(y.detach())"]


@pytest.mark.parametrize("entered_again", [False, True])
def test_needless_retain_is_judged_by_what_follows(script, entered_again):
    run = script(loop("y = net(x)", "y.backward(retain_graph=True)", "y.backward()"), ["needless-retain"])
    weight = with_net(run)[0]
    for _ in run.steps(5):
        y = run.node("net(x)", weight)
        run.backward("y.backward(retain_graph=True)", y, retains=True)
        if entered_again:
            run.backward("y.backward()", y)
    run.end()
    assert [(finding.rule, finding.count) for finding in run.findings] == [("needless-retain", 5)] * (not entered_again)
    assert entered_again or run.repaired() == [[]]  # the line becomes like the next one


def test_a_healthy_loop_asks_for_nothing_costly(script):
    run = script(loop("opt.zero_grad()", "net(x).backward()", "opt.step()"))
    weight, optimizer = with_net(run)
    for _ in run.steps(20):
        clear(run, weight)
        run.backward("net(x).backward()", run.node("net(x)", weight))
        run.update("opt.step()", optimizer)
    run.end()
    assert run.findings == [] and not run.searches and not run.dispatch.is_undecided


def test_only_the_needs_of_selected_rules_are_recorded(script):
    assert script("").dispatch.needs == set(Need) - {Need.SIZES, Need.MATRICES}
    assert script("", ["needless-retain"]).dispatch.needs == {Need.LIFETIMES}
    assert script("", ["shared-graph"]).dispatch.needs == {Need.CROSSINGS, Need.LINES}


@pytest.mark.parametrize("reverse", [False, True])
def test_a_superseded_finding_goes_whichever_comes_first(script, reverse):
    run, (crash,) = script(""), carry(script).collector.diagnoses
    leak = crash._replace(finding=replace(crash.finding, rule="held-graph"), supersedes=frozenset())
    for diagnosis in (crash, leak) if reverse else (leak, crash):
        run.collector.add(diagnosis, run.source)
    assert [finding.rule for finding in run.findings] == ["carried-state"]


def test_events_and_evidence_are_frozen(script):
    run = carry(script)
    evidence = run.collector.diagnoses[0].evidence
    for value, name in (
        (run.events[0], "step"),
        (run.events[1], "leaves"),
        (evidence, "order"),
        (evidence.reuse, "cause"),
    ):
        with pytest.raises((FrozenInstanceError, AttributeError), match=r"assign|set"):
            setattr(value, name, None)
