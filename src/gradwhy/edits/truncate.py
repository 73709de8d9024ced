"""Edits that cut the history of a state which one step hands to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice, takewhile

from gradwhy.edits.containers import (
    as_it_is_stored,
    fields_without_history,
    state_without_history,
    stored_parts,
    without_history,
)
from gradwhy.edits.detach import detached_at_source, spelled_out
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.edits.refresh import after_its_update, from_stored_inputs
from gradwhy.edits.reset import episode_cleared, forgets, resets, resets_if_shuffled
from gradwhy.edits.steps import (
    backward_calls,
    blamed_store,
    ends_of_step,
    guarded,
    guards_between,
    may_be_emptied,
    spellings,
)
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.model.words import quoted
from gradwhy.queries.reuse import Reuse
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import Store, callees, is_self, may_assign, operands, reads, stores_in
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import (
    beside,
    block_of,
    brief,
    calls_in,
    is_simple,
    last_name,
    loops_around,
    targets_of,
    without_subscripts,
)
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace
from gradwhy.wording import advice

_NAME = "detach"


def state_candidates(source: Workspace, reuse: Reuse) -> Ideas:
    """Every way to end the carrying of a state, likeliest first."""
    store = blamed_store(source, reuse)
    name = last_name(store.variable) if store else (reuse.variable or "").rpartition(".")[2]
    fills = store is not None and store.fills and not _is_read_back(store)
    would_be_lost = reuse.role.is_only_path and not reuse.role.is_advantage and not reuse.is_recurrent
    at_store = spelled(_NAME, _at_store(source, reuse, store), advice.CONSTANTS)
    cuts = (
        _after_the_step(source, reuse, store),
        _after_the_last_use(reuse, store) if store and not fills else (),
        _at_reads(source, reuse, name),
    )
    return independently(
        from_stored_inputs(source, reuse) if reuse.role.is_trained else (),
        after_its_update(source, reuse, store) if would_be_lost else (),
        resets_if_shuffled(source, reuse, name),
        episode_cleared(source, reuse, store),
        _slips_mended(source, name),
        _moved_into_the_step(source, reuse, name),
        at_store if fills else (),
        *(spelled(_NAME, ways, advice.TRUNCATED) for ways in cuts),
        () if fills else at_store,
        in_words(_NAME, advice.detach_stored(quoted(reuse.variable)) if fills else advice.detach_state(reuse.variable)),
        resets(source, reuse, name),
    )


def _is_read_back(store: Store) -> bool:
    """Whether the step goes on with the entry that it has set, which must then keep its graph."""
    file, statement = store.file, store.statement
    later = [s for s in file.statements_in(file.scope_of(statement)) if s.lineno > statement.lineno and is_simple(s)]
    in_this_step = takewhile(lambda s: not calls_in(s, *BACKWARD_CALLS), later)
    readers = (s for s in in_this_step if not isinstance(s, ast.Expr) and not any(x.fills for x in stores_in(file, s)))
    loops = loops_around(file, statement)[:1] if not isinstance(file.scope_of(statement), Function) else []
    inside = (s for s in readers if all(loop in file.ancestors(s) for loop in loops))
    return not store.appends and any(unparse(store.variable) in reads(file, s) for s in inside)


def _detaching(file: SourceFile, reuse: Reuse, name: str) -> tuple[list[str], list[Edit]]:
    """The statements that take the history from the state, which is called `name` where they stand."""
    owner = name.rpartition(".")[0]
    if owner and reuse.fields:
        return fields_without_history(file, owner, reuse.fields)
    code, imports = state_without_history(file, reuse.layout, name)
    return [f"{name} = {code}"], imports


def _after_the_step(source: Workspace, reuse: Reuse, store: Store | None) -> Iterator[Spelling]:
    if reuse.is_made_between_loops:
        return
    way_in = [*statements_on(source, calls_to(reuse.made)), *([(store.file, store.statement)] if store else [])]
    for file, backward in backward_calls(source, reuse):
        scope = file.scope_of(backward)
        beside = [statement for other, statement in way_in if other is file and file.scope_of(statement) is scope]
        hidden = [store] if store and store.file.scope_of(store.statement) is not scope else []
        # Under another option, or in another step, the variable may hold no tensor.
        may_be_unset = any(guards_between(s.file, s.statement, None, unparse(s.variable)) for s in hidden)
        for anchor in ends_of_step(reuse, file, backward):
            for name in spellings(reuse, file, backward):
                if isinstance(scope, Function) and not may_assign(file, anchor, name):
                    continue
                if may_be_emptied(file, backward, anchor, name):
                    continue
                code, imports = _detaching(file, reuse, name)
                guards = guards_between(file, beside[-1], anchor, name) if beside else []
                changes = [edits.insert_after(file, anchor, guarded(file, guards, code)), *imports]
                is_guess = (
                    may_be_unset
                    or _may_be_unbound(file, anchor, name)
                    or bool(reuse.siblings)
                    or not _is_known_as(reuse, store, file, anchor, name)
                )
                yield Spelling(f"detach `{name}` after line {anchor.end_lineno}", changes, is_guess)


def _may_be_unbound(file: SourceFile, anchor: ast.stmt, name: str) -> bool:
    """Whether the object of `old.state` is a local that only some steps have by `anchor`."""
    root, scope = name.partition(".")[0], file.scope_of(anchor)
    binding = [s for s in file.statements_in(scope) if root in map(ast.unparse, targets_of(s))] if "." in name else []
    return bool(binding) and not any(beside(file, anchor, s) and not isinstance(s, ast.For) for s in binding)


def _is_known_as(reuse: Reuse, store: Store | None, file: SourceFile, anchor: ast.stmt, name: str) -> bool:
    """Whether a name means the state at `anchor`. `self` is another object in each class."""
    if store is None or reuse.holder is None or reuse.holder.container in ("bounded",):
        return False
    if not any(
        is_self(file, node) for node in walk(file.scope_of(anchor)) if last_name(node) == name.partition(".")[0]
    ):
        return name == reuse.subject or store.file.scope_of(store.statement) is file.scope_of(anchor)
    is_own_class = store.file is file and file.class_of(store.statement) is file.class_of(anchor)
    return is_own_class if name == reuse.variable else name.count(".") > 1


def _after_the_last_use(reuse: Reuse, store: Store) -> Iterator[Spelling]:
    """A detach in the function that stores the state, as a framework's step or a generator of states needs it."""
    file, name = store.file, unparse(store.variable)
    code, imports = _detaching(file, reuse, name)
    is_a_generator = any(isinstance(node, ast.Yield) for node in walk(file.scope_of(store.statement)))
    loops = loops_around(file, store.statement)
    start = loops[0] if loops and not is_a_generator and isinstance(loops[0], ast.stmt) else store.statement
    block = block_of(file, start)
    later = [s for s in file.statements_in(file.scope_of(start)) if s.lineno > start.lineno and name in reads(file, s)]
    last = (
        block[-1]
        if is_a_generator
        else max([start, *filter(None, (beside(file, s, start) for s in later))], key=block.index)
    )
    is_last = all(beside(file, statement, start) for statement in later)
    is_guess = reuse.holder is None or not is_last or reuse.is_stored_in_a_loop
    yield Spelling(
        f"detach `{name}` after line {last.end_lineno}", [edits.insert_after(file, last, code), *imports], is_guess
    )
    owner = file.scope_of(store.statement)
    if isinstance(owner, Function) and isinstance(store.variable, ast.Attribute):
        first = next((s for s in owner.body if name in reads(file, s)), start)
        code = [f"if {name} is not None:", *(edits.one_level(file) + line for line in code)]
        changes = [edits.insert_before(file, first, code), *imports]
        yield Spelling(
            f"detach `{name}` before line {first.lineno}", changes, reuse.is_stored_in_a_loop or not reuse.holder
        )


def _at_reads(source: Workspace, reuse: Reuse, name: str) -> Iterator[Spelling]:
    places = [*islice(statements_on(source, calls_to(reuse.used)), 3), *statements_on(source, (reuse.cause,))]
    for file, statement in dict.fromkeys(places):
        uses = [use for use in operands(file, statement) if last_name(without_subscripts(use)) == name]
        changes = []
        for use in uses:
            code, imports = without_history(file, reuse.layout, edits.text_of(file, use))
            plain = edits.call_on(file, use, "detach()")
            changes += plain if isinstance(use, ast.Subscript) else [edits.replace(file, use, code), *imports]
        if isinstance(statement, ast.AugAssign) and last_name(statement.target) == name:
            changes = [spelled_out(file, statement, ".detach()")]
        # Before its first store, the state may be None or a number.
        yield Spelling(f"detach `{name}` where line {statement.lineno} reads it", changes, is_guess=True)


def _at_store(source: Workspace, reuse: Reuse, store: Store | None) -> Iterator[Spelling]:
    if store is not None and not isinstance(store.statement, ast.AugAssign):
        file = store.file
        if store.fills:
            yield from (way._replace(is_guess=_is_read_back(store)) for way in as_it_is_stored(store, reuse.entries))
        parts = [
            part for part in stored_parts(file, store.value) if not isinstance(file.parents.get(part), ast.Starred)
        ]
        for part in parts[:5]:
            yield Spelling(f"detach `{brief(part)}` as it is stored", edits.call_on(file, part, "detach()"), True)
        if len(parts) > 1:
            everything = [edit for part in parts for edit in edits.call_on(file, part, "detach()")]
            yield Spelling(f"detach all that line {store.statement.lineno} stores", everything, True)
    for way in detached_at_source(source, calls_to(reuse.made)):
        yield way._replace(is_guess=way.is_guess or reuse.role.is_trained)


def _slips_mended(source: Workspace, name: str) -> Ideas:
    """Candidates for an author who has tried to drop the history, and slipped."""
    for file in source.files:
        for statement in file.statements:
            call = getattr(statement, "value", None)
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "detach":
                ways = _detach_kept(file, statement, edits.text_of(file, call.func.value), name)
                yield from spelled(_NAME, ways, advice.TRUNCATED)
            loop = statement.iter if isinstance(statement, ast.For) else None
            if isinstance(loop, ast.Call) and isinstance(loop.func, ast.Attribute) and loop.func.attr == "children":
                if any(forgets(file, part, name) for part in walk(statement) if isinstance(part, ast.stmt)):
                    yield Candidate(
                        "nested",
                        f"reach nested modules too on line {statement.lineno}",
                        "they then forget as the others do",
                        [edits.rename_attribute(file, loop.func, "modules")],
                        grounds=f"that loop is there to make modules forget `{name}`",
                    )


def _detach_kept(file: SourceFile, statement: ast.stmt, tensor: str, name: str) -> Iterator[Spelling]:
    loop = file.parents[statement]
    each = isinstance(loop, ast.For) and unparse(loop.target) == tensor
    if not any(last_name(part) == name for part in walk(loop if each else statement)):
        return
    if each and (isinstance(statement, ast.Expr) or tensor in reads(file, statement)):
        title = f"detach `{tensor}` in place on line {statement.lineno}, where the copy was thrown away"
        yield Spelling(title, [edits.replace(file, statement, f"{tensor}.detach_()")])
    elif isinstance(statement, ast.Expr):
        title = f"keep the result of `detach()` on line {statement.lineno}"
        yield Spelling(title, edits.surround(file, statement, f"{tensor} = ", ""))


def _moved_into_the_step(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    for file, backward in backward_calls(source, reuse):
        block = block_of(file, backward)
        for other in file.statements_in(file.scope_of(backward)):
            misplaced = other not in block and loops_around(file, other)
            if (
                misplaced
                and isinstance(other, ast.Expr)
                and other.lineno > backward.lineno
                and forgets(file, other, name)
            ):
                bodies = (
                    [function for _, function in callees(file, other.value)]
                    if isinstance(other.value, ast.Call)
                    else []
                )
                if any(last_name(node) in ("detach", "detach_") for body in (other, *bodies) for node in walk(body)):
                    title = f"run `{brief(other)}` after every backward pass"
                    yield Candidate(_NAME, title, advice.TRUNCATED, edits.move(file, [other], block[-1], after=True))
