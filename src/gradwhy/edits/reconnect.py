"""Edits that undo a cut between a loss and the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from gradwhy.edits.ideas import Ideas, Spelling, as_guesses, in_words, independently
from gradwhy.edits.tensors import as_tensors
from gradwhy.edits.undone import tidied
from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.queries.cuts import BlamedCut
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import (
    Origin,
    binds,
    callees,
    feeding,
    library_name,
    origins_behind,
    own_parameter,
    reads,
    stores_in,
    written_by,
)
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import block_of, brief, calls_in, last_name, receivers_in
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Stack
from gradwhy.wording.cuts import reconnect

_MOST_ORIGINS = 32
_CONTINUOUS = ("Normal", "LogNormal", "MultivariateNormal", "Laplace", "Uniform", "Beta", "Gamma", "Dirichlet")


def reconnections(source: Workspace, cut: BlamedCut, backward: Occurrence | None, entry: Frame | None = None) -> Ideas:
    """`entry` is the first expression of a `no_grad` block that is known to need its graph."""
    file = source.file(cut.frame.file)
    if (node := file.node_at(cut.frame)) is None:
        return independently()
    ways = list(_block_shortened(file, node, entry))
    if sure := [way for way in ways if not way.is_guess]:
        return reconnecting(file, sure, backward)
    narrow = (replace(one, idea="narrow") for one in reconnecting(file, ways, backward))
    undone = _one_of_several(source, cut, backward) if cut.rivals else _reconnected(source, cut, backward)
    if later := list(reconnecting(file, _cut_later(file, node), backward)):
        return independently(later, as_guesses(undone))  # with no cut at all, the state would keep its graph
    return independently(undone, in_words("reconnect", reconnect(cut.kind, node)), narrow)


def _reconnected(source: Workspace, cut: BlamedCut, backward: Occurrence | None) -> Ideas:
    file = source.file(cut.frame.file)
    if (node := file.node_at(cut.frame)) is not None:
        yield from reconnecting(file, _undone(file, node, cut), backward)


def _one_of_several(source: Workspace, cut: BlamedCut, backward: Occurrence | None) -> Ideas:
    """A candidate for each cut. All but one may be stop-gradients, and only trials can tell which."""
    rivals = (cut._replace(kind="detach", frame=frame, rebuilt=None) for frame in cut.rivals)
    for at, one in enumerate((cut, *rivals)):
        for candidate in islice(_reconnected(source, one, backward), 1):  # the others undo several
            yield replace(candidate, idea=f"cut {at}", when="if gradients are meant to pass there", is_guess=True)


def reconnecting(file: SourceFile, ways: Iterable[Spelling], backward: Occurrence | None) -> Ideas:
    """A candidate for each way, that also removes what the author added before `backward` to hide the fault."""
    patches = list(_patches_over(file.workspace, calls_to(backward)))
    for title, changes, is_guess in ways:
        overlapped = [edit for edit in patches if edits.apply(file.text, [edit, *changes]) is not None]
        yield Candidate("reconnect", title, "gradients can then pass there", [*changes, *overlapped], is_guess=is_guess)


def _cut_later(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    """The way to let the rest of a method use a state first, and detach it for the next call only then."""
    statement = file.statement_of(node)
    stores, block = stores_in(file, statement), block_of(file, statement)
    receivers = receivers_in(statement, "detach")
    if not stores or not all(isinstance(s.target, ast.Attribute) and unparse(s.target) in receivers for s in stores):
        return
    readers = [one for one in block[block.index(statement) + 1 :] if not reads(file, one).isdisjoint(receivers)]
    if readers and not any(binds(file, one) & set(receivers) for one in readers):
        title = f"detach `{receivers[0]}` only after line {readers[-1].end_lineno}"
        yield Spelling(title, edits.move(file, [statement], readers[-1], after=True))


def _block_shortened(file: SourceFile, node: ast.expr, entry: Frame | None) -> Iterator[Spelling]:
    """Ways to end a `no_grad` block earlier, the shortest move first."""
    block = file.parents.get(file.parents[node])
    for at in reversed(range(1, len(block.body))[-4:]) if isinstance(block, ast.With) else ():
        assert isinstance(block, ast.With)
        is_guess = entry is None or file.statement_at(entry) is not block.body[at]
        title = f"end the block on line {block.lineno} before line {block.body[at].lineno}"
        yield Spelling(title, edits.move(file, block.body[at:], block, after=True), is_guess)


def reparameterised(file: SourceFile) -> Iterator[Spelling]:
    """Ways to give a `sample()` a gradient. A draw whose `log_prob` is taken is meant to have none."""
    for node in file.parents:
        call = file.parents[node]
        if isinstance(node, ast.Attribute) and node.attr == "sample" and isinstance(call, ast.Call):
            if not library_name(file, node) and not callees(file, call) and not _is_scored(file, call):
                change = edits.rename_attribute(file, node, "rsample")
                yield Spelling(f"draw with `rsample` on line {node.lineno}", [change], not _has_rsample(file, node))


def _is_scored(file: SourceFile, draw: ast.Call) -> bool:
    statement = file.statement_of(draw)
    drawn = binds(file, statement)
    scorings = (call for other in file.statements_in(file.scope_of(draw)) for call in calls_in(other, "log_prob"))
    return any(reads(file, argument) & drawn for call in scorings for argument in call.args)


def _has_rsample(file: SourceFile, method: ast.Attribute) -> bool:
    calls = (node for statement in feeding(file, file.statement_of(method)) for node in own_expressions(statement))
    kinds = {(library_name(file, call) or "").rpartition(".")[2] for call in calls if isinstance(call, ast.Call)}
    return not kinds.isdisjoint(_CONTINUOUS)


def _patches_over(source: Workspace, stack: Stack) -> Iterator[Edit]:
    """The removal of each `loss.requires_grad = True`. It hid the fault, and is an error once the loss has a graph."""
    for file, backward in statements_on(source, stack):
        calls = (call for call in calls_in(backward, *BACKWARD_CALLS))
        losses = {name for call in calls for name in reads(file, (call.args or [call.func])[0])}
        for statement in file.statements_in(file.scope_of(backward)):
            may_patch = isinstance(statement, ast.Assign) and "requires_grad" in edits.text_of(file, statement)
            text = unparse(statement) if may_patch else ""
            for name in losses:
                if text in (f"{name}.requires_grad = True", f"{name} = Variable({name}, requires_grad=True)"):
                    yield edits.remove(file, statement)


def _undone(file: SourceFile, node: ast.expr, cut: BlamedCut) -> Iterator[Spelling]:
    line, name, kind = f"line {node.lineno}", last_name(node), cut.kind
    if kind in ("checkpoint", "grad") and isinstance(node, ast.Call):
        option, value = ("use_reentrant", "False") if kind == "checkpoint" else ("create_graph", "True")
        yield Spelling(f"pass `{option}={value}` on {line}", [edits.set_keyword(file, node, option, value)])
    elif kind == "no_grad":
        outer = file.parents[node]
        block = file.parents.get(outer)
        if isinstance(outer, Function):
            yield Spelling(f"remove `{brief(node)}` on {line}", [edits.remove_line_of(file, node)])
        elif isinstance(block, ast.With) and len(block.items) == 1:
            writes = any(written_by(file, inner) for inner in walk(block) if isinstance(inner, ast.stmt))
            yield Spelling(f"compute the block on {line} with gradients", [edits.lift_body(file, block)], writes)
    elif kind == "constant":
        scope = file.scope_of(node)
        given = scope.args.args if isinstance(scope, Function) else []
        for argument in [a.arg for a in given if a is not own_parameter(file, scope)][:2]:  # type: ignore[arg-type]
            code = f"{argument}.sum() * 0.0"
            uses = (use for use in walk(scope) if isinstance(use, ast.Name) and use.id == argument)
            is_guess = not any(isinstance(file.parents[use], ast.Subscript | ast.BinOp) for use in uses)
            yield Spelling(f"use `{code}` for the empty case on {line}", [edits.replace(file, node, code)], is_guess)
    elif name == "sample":
        yield from reparameterised(file)
    elif kind == "discrete":
        yield from _soft(file, node)
    elif name == "state_dict" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        outer = file.parents[node]
        method = {"values": "parameters", "items": "named_parameters"}.get(last_name(outer))
        owner = edits.text_of(file, node.func.value)
        whole, code = (
            (file.parents[outer], f"{owner}.{method}()") if method else (node, f"dict({owner}.named_parameters())")
        )
        yield Spelling(f"read the parameters themselves on {line}", [edits.replace(file, whole, code)])
    else:
        for changes, is_guess in as_tensors(file, node, cut.rebuilt):
            yield Spelling(f"keep the graph of `{brief(node, 40)}` on {line}", changes, is_guess)


def _soft(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    """The way to give the loss the scores behind a decision, where the author evidently had those in hand."""
    whole: ast.AST = node
    while isinstance(outer := file.parents[whole], ast.Attribute) and outer.attr in ("float", "double", "to", "type"):
        whole = file.parents[outer]
    scores = None
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Gt | ast.GtE):
        scores = node.left if _is_a_probability(file, node) else None
    elif last_name(node) == "argmax" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        names = (library_name(file, call) or "" for call in file.parents if isinstance(call, ast.Call))
        if any(name.endswith((".cross_entropy", ".CrossEntropyLoss")) for name in names):
            scores = node.args[0] if library_name(file, node) and node.args else node.func.value
    if scores is not None:
        changes = tidied(file, [edits.replace(file, whole, edits.atom(file, scores))])
        yield Spelling(f"give the loss `{brief(scores)}` itself on line {node.lineno}", changes)


def _is_a_probability(file: SourceFile, test: ast.Compare) -> bool:
    """Whether what is held against a threshold lies between 0 and 1, by the threshold or by a sigmoid before it."""
    threshold = test.comparators[0]
    if isinstance(threshold, ast.Constant) and isinstance(threshold.value, int | float):
        return 0 < threshold.value < 1
    behind = origins_behind([Origin(file, test.left, ())], _MOST_ORIGINS)
    return any(isinstance(one.node, ast.Call) and last_name(one.node) in ("sigmoid", "softmax") for one in behind)
