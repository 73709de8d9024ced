"""Edits that start a state, or the lists of an episode, afresh in each step."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gradwhy.edits.ideas import Ideas, Spelling, as_guesses, spelled
from gradwhy.edits.steps import backward_calls, ends_of_step, spellings
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.operations import Gives, giving
from gradwhy.queries.reuse import Reuse
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import (
    Store,
    all_stores,
    callees,
    draws,
    is_self,
    is_visible,
    library_name,
    operands,
    own_parameter,
    reads,
    stores_in,
)
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import (
    Comprehension,
    Loop,
    brief,
    calls_in,
    is_simple,
    last_name,
    loops_around,
)
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

_FRESH = "each step then starts from the initial state"
_INDEPENDENT = "if the batches are independent of each other"
_WHOLE_READERS = (*giving(Gives.JOINED), "zip", "sum", "enumerate", "reversed")


def resets(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    """Candidates that forget a state. The program hands its values on, so only the author can want that."""
    ways = as_at_first(source, reuse, name)
    asked = (replace(one, on_request=True) for one in spelled("reset", ways, _FRESH, _INDEPENDENT))
    return asked if reuse.is_a_network_state or not reuse.is_recurrent else as_guesses(asked)


def as_at_first(source: Workspace, reuse: Reuse, name: str) -> Iterator[Spelling]:
    """Ways to begin each round as the first one began."""
    calls, title = list(backward_calls(source, reuse)), f"reset `{name}` at the start of each step"
    for file, backward in calls:
        for loop in [loop for loop in loops_around(file, backward) if isinstance(loop, Loop)][-1:]:
            codes = [
                edits.code_of(file, [earlier], comments=False)
                for earlier in reversed(file.statements_in(file.scope_of(backward)))
                if earlier.lineno < loop.lineno and is_simple(earlier) and _is_fresh(file, earlier, name)
            ]
            owner = (reuse.subject or "").rpartition(".")[0]
            if owner and is_visible(file, backward, owner):
                codes += [[code] for code in _resets_of_owner(source, reuse.cause, owner, name)]
            for code in islice(filter(None, codes), 3):
                yield Spelling(title, [edits.insert_before(file, loop.body[0], code)])
    for file, statement in (
        () if calls else statements_on(source, calls_to(reuse.made)[len(calls_to(reuse.needed)) :][:1])
    ):
        step = file.scope_of(statement)  # what a framework calls for each batch
        own = own_parameter(file, step) if isinstance(step, Function) else None
        if isinstance(step, Function) and own and source.statement_at(reuse.cause) in file.statements_in(step):
            first = step.body[ast.get_docstring(step) is not None]
            for line in _resets_of_owner(source, reuse.cause, own.arg, name):
                yield Spelling(title, [edits.insert_before(file, first, [line])])


def resets_if_shuffled(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    """The resets of a network's state, if the batches are drawn at random. Then none continues the one before."""
    if reuse.is_a_network_state and (reuse.is_shuffled or _is_permuted(source, reuse)):
        grounds = "the batches are drawn at random, so none continues the one before"
        yield from (replace(one, when="", grounds=grounds, on_request=False) for one in resets(source, reuse, name))


def _is_permuted(source: Workspace, reuse: Reuse) -> bool:
    for file, backward in backward_calls(source, reuse):
        for loop in (loop for loop in loops_around(file, backward)[-1:] if isinstance(loop, ast.For)):
            wanted = reads(file, loop.iter)
            made = [
                store.value
                for s in file.statements
                for store in stores_in(file, s)
                if unparse(store.variable) in wanted
            ]
            return any(
                library_name(file, node) == "torch.randperm" for value in (loop.iter, *made) for node in walk(value)
            )
    return False


def _is_fresh(file: SourceFile, statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign) and len(stores := stores_in(file, statement)) == 1:
        own = last_name(stores[0].variable) == name and not stores[0].fills
        return own and not any(read.rpartition(".")[2] == name for read in reads(file, statement))
    return isinstance(statement, ast.Expr) and forgets(file, statement, name)


def _resets_of_owner(source: Workspace, cause: Frame, owner: str, name: str) -> Iterator[str]:
    """What the class itself offers: a method that resets the attribute, or the call that `__init__` sets it from."""
    file, statement = source.file(cause.file), source.statement_at(cause)
    cls = file.class_of(statement) if statement else None
    for method in (node for node in cls.body if isinstance(node, Function)) if cls else ():
        for inner in method.body:
            if not (isinstance(inner, ast.Assign) and _is_fresh(file, inner, name)):
                continue
            names = [node for node in walk(inner.value) if isinstance(node, ast.Name)]
            if method.name != "__init__" and len(method.args.args) - len(method.args.defaults) == 1:
                yield f"{owner}.{method.name}()"
            elif all(is_self(file, node) for node in names):
                value = edits.rewritten(file, inner.value, [edits.replace(file, node, owner) for node in names])
                yield f"{owner}.{name} = {unparse(ast.parse(f'({value})'))}"


def forgets(file: SourceFile, statement: ast.stmt, name: str, depth: int = 2) -> bool:
    """Whether a statement, or a function that it calls, is there to detach, reset or empty `name`."""
    for call in calls_in(statement, "clear", "detach_", "zero_"):
        if isinstance(call.func, ast.Attribute) and last_name(call.func.value) == name:
            return True
    for store in stores_in(file, statement):
        if last_name(store.variable) == name and not store.fills:
            return not operands(file, store.value)
    value = statement.value if isinstance(statement, ast.Expr) else None
    functions = callees(file, value) if depth and isinstance(value, ast.Call) else []
    return any(
        function.name not in ("forward", "__init__")
        and not runs_backward(function)
        and any(forgets(other, inner, name, depth - 1) for inner in other.statements_in(function))
        for other, function in functions
    )


def episode_cleared(source: Workspace, reuse: Reuse, store: Store | None) -> Ideas:
    """Candidates that empty all the lists of an episode. They run in parallel, and would otherwise not line up."""
    is_bounded = reuse.holder is not None and reuse.holder.container == "bounded"
    if store is None or not store.appends or is_bounded or not _is_only_taken_whole(source, last_name(store.variable)):
        return
    grounds = f"nothing ever takes an entry out of `{brief(store.variable)}`, and each loss is made of all of them"
    effect = "each update then has only its own entries"
    for file, backward in islice(backward_calls(source, reuse), 1):
        lists = _lists_of_the_loss(source, file, backward)
        if last_name(store.variable) not in (name.rpartition(".")[2] for name in lists):
            lists += spellings(reuse, file, backward)[:1]
        for anchor in ends_of_step(reuse, file, backward)[::-1] if lists else ():
            title = f"empty {' and '.join(f'`{name}`' for name in lists)} after line {anchor.end_lineno}"
            change = edits.insert_after(file, anchor, [f"{name}.clear()" for name in lists])
            yield Candidate("clear", title, effect, [change], grounds=grounds)
    yield Candidate("clear", f"empty `{brief(store.variable)}` after each update", effect, grounds=grounds)


def _is_only_taken_whole(source: Workspace, name: str) -> bool:
    """Whether no line picks, draws, drops or bounds the entries of a list, as a replay buffer or a queue does."""
    for file in source.files:
        for node in file.parents:
            if not (isinstance(node, ast.Name | ast.Attribute) and last_name(node) == name):
                continue
            user = file.parents[node]
            if isinstance(user, ast.Attribute) and user.attr in ("pop", "popleft", "remove"):
                return False
            if (
                isinstance(user, ast.Subscript)
                and user.value is node
                and unparse(user.slice) not in ("-1", "::-1", ":")
            ):
                if not any(isinstance(outer, ast.For | Comprehension) for outer in file.ancestors(user)) or isinstance(
                    user.slice, ast.Slice
                ):
                    return False
            if (
                draws(file, file.statement_of(node))
                and isinstance(user, ast.Call)
                and last_name(user) not in _WHOLE_READERS
            ):
                return False
    return True


def _lists_of_the_loss(source: Workspace, file: SourceFile, backward: ast.stmt) -> list[str]:
    """The lists that are appended to and never emptied, among the variables that are read on the way to a pass."""
    scope = file.statements_in(file.scope_of(backward))
    filled = {last_name(store.variable) for store in all_stores(source) if store.appends}
    inside = [s for s in scope if isinstance(file.scope_of(s), Function) or loops_around(file, s)]
    loops = loops_around(file, backward)[-1:]
    each_step = [s for s in inside if all(loop in file.ancestors(s) for loop in loops)]
    emptied = {last_name(s.variable) for statement in each_step for s in stores_in(file, statement) if not s.fills}
    tidy = [s for s in each_step if isinstance(s, ast.Delete) or calls_in(s, "clear")]
    emptied |= {last_name(node) for statement in tidy for node in walk(statement)}
    readers = (s for s in each_step if s.lineno <= backward.lineno and (is_simple(s) or isinstance(s, ast.For)))
    parts = (part for s in readers for part in _read_parts(file, s))
    return list(dict.fromkeys(unparse(part) for part in parts if last_name(part) in filled - emptied))


def _read_parts(file: SourceFile, statement: ast.stmt) -> Iterator[ast.expr]:
    """The variables that a statement reads, other than to append to them."""
    for node in own_expressions(statement):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(file.parents[node]) != "append":
            yield node
