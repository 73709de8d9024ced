"""Retain the graph for the second pass, detach the shared tensor, or run one pass."""

from __future__ import annotations

import ast
import re

from gradwhy.analysis.reuse import Reuse
from gradwhy.model.evidence import calls_to
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.detach import detached_from_loss
from gradwhy.repair.operators.ideas import Ideas, at_most, independently
from gradwhy.repair.operators.recompute import after_the_update
from gradwhy.repair.operators.retain import as_pytorch_advises, retain_conditions, retained
from gradwhy.rules.shared_graph.distributed import ReadyTwice
from gradwhy.rules.shared_graph.rule import TwoPasses
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import feeding
from gradwhy.source.stacks import call_at, innermost, statements_on
from gradwhy.source.syntax import calls_in, last_name
from gradwhy.source.workspace import Workspace

_BOTH = "both losses then send their gradients through the part that they share"


def candidates(evidence: TwoPasses | ReadyTwice, source: Workspace) -> Ideas:
    if isinstance(evidence, ReadyTwice):  # trials run one process, and could verify nothing
        return independently()
    reuse = evidence.reuse
    first, second, made = calls_to(reuse.earlier), calls_to(reuse.needed), calls_to(reuse.made)
    advice = as_pytorch_advises(source, None if evidence.same_loss or evidence.retain_is_right else reuse.freed)
    place, call = innermost(source, first), call_at(source, reuse.cause, "backward", "grad")
    if place is None:
        return advice
    if evidence.same_loss:
        return _first_call_removed(*place)
    known_as = set(re.findall(r"^\w+(?=\[|$)|(?<=\.)\w+$", reuse.variable or ""))
    detaches = independently(*(detached_from_loss(source, made, known_as, s) for s in dict.fromkeys((first, second))))
    retains = _retained(source, reuse, place[0], call) if evidence.retain_is_right else ()
    return independently(
        advice,
        _with_a_graph_of_its_own(*place, call, second),
        *((detaches, retains) if evidence.between else (retains, at_most(2, detaches))),
        () if evidence.retain_is_right else after_the_update(source, made, calls_to(reuse.update), second),
    )


def _first_call_removed(file: SourceFile, statement: ast.stmt) -> Ideas:
    title = f"remove the backward call on line {statement.lineno}"
    changes = [edits.remove(file, statement) if isinstance(statement, ast.Expr) else edits.UNSUITABLE]
    yield Candidate("once", title, "the loss then gives its gradient once", changes, "update")


def _retained(source: Workspace, reuse: Reuse, file: SourceFile, call: ast.Call | None) -> Ideas:
    for value in (*retain_conditions(source, calls_to(reuse.earlier), calls_to(reuse.needed)), "True"):
        title = f"pass `retain_graph={value}` on line {reuse.cause.line}"
        yield Candidate("retain", title, _BOTH, retained(file, call, value), "fault")


def _with_a_graph_of_its_own(file: SourceFile, statement: ast.stmt, call: ast.Call | None, second: Stack) -> Ideas:
    if call is not None and last_name(call) == "grad" and _enters_the_loss(file, statement, second):
        changes = [edits.set_keyword(file, call, "create_graph", "True")]
        effect = "the gradient then has a graph of its own, and the loss that uses it trains the weights through it"
        yield Candidate("retain", f"pass `create_graph=True` on line {call.lineno}", effect, changes, "fault")


def _enters_the_loss(file: SourceFile, statement: ast.stmt, backward: Stack) -> bool:
    for other, last in statements_on(file.workspace, backward):
        if other is file and file.scope_of(last) is file.scope_of(statement):
            return statement in feeding(file, last) and not calls_in(statement, "detach")
    scope = file.statements_in(file.scope_of(statement))
    return any(isinstance(s, ast.Return) and statement in feeding(file, s) for s in scope)
