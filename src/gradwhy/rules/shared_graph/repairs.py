"""Retain the graph for the second pass, detach the shared tensor, run the forward pass again, or run one pass."""

from __future__ import annotations

import ast

from gradwhy.edits.detach import detached_from_loss
from gradwhy.edits.ideas import Ideas, as_guesses, at_most, in_words, independently
from gradwhy.edits.recompute import after_the_update
from gradwhy.edits.retain import as_pytorch_advises, retain_conditions, retained
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.model.words import quoted
from gradwhy.rules.shared_graph.distributed import ReadyTwice
from gradwhy.rules.shared_graph.rule import TwoPasses
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import binds, feeding, reads
from gradwhy.source.stacks import call_at, innermost, meeting, statements_on
from gradwhy.source.syntax import block_of, calls_in, last_name
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_BOTH = "both losses then send their gradients through the part that they share"
_AGAIN = Help("run the forward pass again after the update", effect="the second loss then sees the new weights")


def candidates(evidence: TwoPasses | ReadyTwice, source: Workspace) -> Ideas:
    if isinstance(evidence, ReadyTwice):  # trials run one process, and could verify nothing
        return independently()
    reuse = evidence.reuse
    first, second, made = calls_to(reuse.earlier), calls_to(reuse.needed), calls_to(reuse.made)
    advice = as_pytorch_advises(source, None if evidence.same_loss or evidence.retain_is_right else reuse.freed)
    place, call = innermost(source, first), call_at(source, reuse.cause, *BACKWARD_CALLS)
    if place is None:
        return advice
    if evidence.same_loss:
        return _first_call_removed(*place)
    roles = evidence.role_in_the_first, reuse.role
    detaches = [
        at_most(3, detached_from_loss(source, "first", made, reuse.variable, roles[0], first)),
        at_most(3, detached_from_loss(source, "second", made, reuse.variable, roles[1], second, calls_to(reuse.used))),
    ]
    likely = sorted(
        (at for at, role in enumerate(roles) if role.is_constant), key=lambda at: not roles[at].is_advantage
    )
    if evidence.retain_is_right:
        both = independently(_retained(source, evidence, place[0], call), _summed(source, evidence))
    else:
        both = independently(
            after_the_update(source, made, calls_to(reuse.update), second), in_words("recompute", _AGAIN)
        )
    # A detach that would take from a term its only path to some weights is no help.
    possible = [at for at, role in enumerate(roles) if at not in likely and not role.is_only_path]
    return independently(
        _with_a_graph_of_its_own(place[0], call, first, second),
        *(detaches[at] for at in likely),
        in_words(("first", "second")[likely[0]], _detach_in_one(reuse.variable)) if likely else (),
        both,
        *(detaches[at] if at in possible else as_guesses(detaches[at]) for at in (0, 1) if at not in likely),
        advice,
    )


def _first_call_removed(file: SourceFile, statement: ast.stmt) -> Ideas:
    title, effect = f"remove the backward call on line {statement.lineno}", "the later call is then the only one"
    if isinstance(statement, ast.Expr):
        yield Candidate("once", title, effect, [edits.remove(file, statement)])
    yield Candidate("once", title, effect)


def _retained(source: Workspace, evidence: TwoPasses, file: SourceFile, call: ast.Call | None) -> Ideas:
    reuse = evidence.reuse
    for value, is_guess in (
        *retain_conditions(source, calls_to(reuse.earlier), calls_to(reuse.needed)),
        ("True", False),
    ):
        title = f"pass `retain_graph={value}` on line {reuse.cause.line}"
        yield Candidate("retain", title, _BOTH, retained(file, call, value), is_guess=is_guess)
    yield Candidate("retain", f"keep the graph on line {reuse.cause.line}, for as long as another pass follows", _BOTH)


def _summed(source: Workspace, evidence: TwoPasses) -> Ideas:
    """The candidate that adds two losses, where nothing looks at the gradients between their passes."""
    if evidence.between or not evidence.both_accumulate:
        return
    effect = "one backward pass then goes through the part that they share"
    pair = meeting(source, calls_to(evidence.reuse.earlier), calls_to(evidence.reuse.needed))
    if pair is not None and (losses := [loss for statement in pair[1:] if (loss := _loss_of(statement))])[1:]:
        file, one, other = pair
        block = block_of(file, one)
        between = block[block.index(one) + 1 : block.index(other)] if other in block else [other]
        only_compute = all(
            isinstance(s, ast.Assign) and not any(last_name(n) == "grad" for n in ast.walk(s)) for s in between
        )
        if only_compute and not any(binds(file, statement) & reads(file, one) for statement in between):
            total = f"({edits.atom(file, losses[0])} + {edits.atom(file, losses[1])})"
            change = edits.replace(file, other, f"{total}.backward()")
            title = f"add the losses of lines {one.lineno} and {other.lineno}, and call `backward()` once"
            yield Candidate("sum", title, effect, [edits.remove(file, one), change])
    yield Candidate("sum", "add the losses, and call `backward()` once", effect)


def _loss_of(statement: ast.stmt) -> ast.expr | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_plain = isinstance(call, ast.Call) and not call.args and not call.keywords and last_name(call) == "backward"
    return getattr(call.func, "value", None) if isinstance(call, ast.Call) and is_plain else None


def _with_a_graph_of_its_own(file: SourceFile, call: ast.Call | None, first: Stack, second: Stack) -> Ideas:
    if call is not None and last_name(call) == "grad" and _enters_the_loss(file.workspace, first, second):
        yield Candidate(
            "create",
            f"pass `create_graph=True` on line {call.lineno}",
            "the gradient then has a graph of its own",
            [edits.set_keyword(file, call, "create_graph", "True")],
            grounds="that gradient is part of the later loss",
        )


def _enters_the_loss(source: Workspace, gradient: Stack, backward: Stack) -> bool:
    """Each function on the way returns it, up to one in which it feeds the backward call."""
    lasts = list(statements_on(source, backward))
    for file, statement in statements_on(source, gradient):
        scope = file.scope_of(statement)
        for other, last in lasts:
            if other is file and file.scope_of(last) is scope:
                return statement is last or (statement in feeding(file, last) and not calls_in(statement, "detach"))
        if not any(isinstance(s, ast.Return) and statement in feeding(file, s) for s in file.statements_in(scope)):
            return False
    return True


def _detach_in_one(variable: str | None) -> Help:
    return Help(f"if only one loss should train what computed it, detach {quoted(variable, 'it')} in the other")
