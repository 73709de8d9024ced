"""Repairs for carried-state."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.rules import mending
from gradwhy.rules.mending import stack_of
from gradwhy.rules.reuse import wording
from gradwhy.source import edits
from gradwhy.source.callees import callees
from gradwhy.source.dependence import calls_in, operands, reads, statements_on
from gradwhy.source.files import Function, SourceFile, load, own_expressions, remembered
from gradwhy.source.stores import Store, stores_at, stores_in
from gradwhy.source.syntax import Loop, brief, is_constant, keyword, last_name, loops_around, without_subscripts

_CONSTANTS = "stored entries keep their values, and are constants to later steps"
_FRESH = "each step starts from the initial state; right only if the batches are independent of each other"


def carried(finding: Finding) -> Iterator[Candidate]:
    store = blamed_store(finding)
    name = last_name(store.variable) if store else (finding.variable or "").rpartition(".")[2]
    resets = list(islice(_resets(finding, name), 3))
    yield from _mended_attempts(finding, name)
    if _is_shuffled(finding):
        yield from resets
    if store and store.appends and re.search("log_?p|loss", name.lower()):  # no replay buffer keeps these
        yield from _episode_cleared(finding)
    if store and store.fills:
        yield from _at_store(finding, store)
    yield from _after_the_step(finding)
    yield from _at_reads(finding, name)
    if store and not store.fills and loops_around(store.file, store.statement):  # as in a generator of states
        last, variable = edits.block_of(store.file, store.statement)[-1], ast.unparse(store.variable)
        code, imports = without_history(store.file, finding, variable)
        change = edits.insert_after(store.file, last, [f"{variable} = {code}"])
        yield _cut(f"detach `{variable}` after line {last.end_lineno}", [change, *imports])
    if not (store and store.fills):
        yield from _at_store(finding, store)
    yield from resets


def blamed_store(finding: Finding) -> Store | None:
    stores = stores_at(finding.cause)
    return next((s for s in stores if ast.unparse(s.variable) == finding.variable), next(iter(stores), None))


def _cut(title: str, changes: list[Edit], effect: str = wording.TRUNCATED) -> Candidate:
    return Candidate("detach", title, effect, changes, "fault", cuts=True)


def without_history(file: SourceFile, finding: Finding, name: str) -> tuple[str, list[Edit]]:
    """An expression for `name` without history, through all the containers around its tensors."""
    layout = list(finding.evidence.get("layout", ()))
    mixed = layout[-1:] == ["mixed"]
    is_tensor, imports = edits.torch_name(file, "is_tensor") if mixed else ("", [])
    layout = layout[: len(layout) - mixed]
    names = [name, *(["group", "entry", "item"][: len(layout) - 1]), "part"][: len(layout) + 1]
    if "object" in layout or len(names) <= len(layout):
        return name, [edits.UNSUITABLE]
    code = f"{names[-1]}.detach()" + (f" if {is_tensor}(part) else part" if mixed else "")
    for kind, outer, inner in reversed(list(zip(layout, names, names[1:], strict=False))):
        each = f"{code} for {inner} in {outer}"
        code = {
            "tuple": f"tuple({each})",
            "list": f"[{each}]",
            "named": f"type({outer})(*({each}))",
            "dict": f"{{key: {code} for key, {inner} in {outer}.items()}}",
        }[kind]
    return code, imports


def spellings(finding: Finding, file: SourceFile, statement: ast.stmt) -> list[str]:
    """The names of the carrier that are known where a statement stands."""
    names = [finding.evidence.get("name"), finding.variable]
    return [name for name in dict.fromkeys(names) if name and mending.is_visible(file, statement, name)]


def _after_the_step(finding: Finding) -> Iterator[Candidate]:
    for file, backward in statements_on(stack_of(finding, "needed")):
        for anchor in mending.ends_of_step(finding, file, backward):
            for name in spellings(finding, file, backward):
                code, imports = without_history(file, finding, name)
                if isinstance(file.scope_of(anchor), Function) and not mending.may_assign(file, anchor, name):
                    continue
                change = edits.insert_after(file, anchor, [f"{name} = {code}"])
                yield _cut(f"detach `{name}` after line {anchor.end_lineno}", [change, *imports])


def _at_reads(finding: Finding, name: str) -> Iterator[Candidate]:
    places = [*islice(statements_on(stack_of(finding, "used")), 3), *statements_on((finding.cause,))]
    for file, statement in dict.fromkeys(places):
        uses = [use for use in operands(statement) if last_name(without_subscripts(use)) == name]
        changes = []
        for use in uses:
            code, imports = without_history(file, finding, edits.text_of(file, use))
            plain = edits.call_on(file, use, "detach()")
            changes += plain if isinstance(use, ast.Subscript) else [edits.replace(file, use, code), *imports]
        if isinstance(statement, ast.AugAssign) and last_name(statement.target) == name:
            changes = [mending.spelled_out(file, statement, ".detach()")]
        yield _cut(f"detach `{name}` where line {statement.lineno} reads it", changes)


def _at_store(finding: Finding, store: Store | None) -> Iterator[Candidate]:
    if store is not None and not isinstance(store.statement, ast.AugAssign):
        file = store.file
        parts = [part for part in mending.stored_parts(store.value) if not isinstance(file.parents[part], ast.Starred)]
        for part in parts[:5]:
            yield _cut(f"detach `{brief(part)}` as it is stored", edits.call_on(file, part, "detach()"), _CONSTANTS)
        if len(parts) > 1:
            everything = [edit for part in parts for edit in edits.call_on(file, part, "detach()")]
            yield _cut(f"detach all that line {store.statement.lineno} stores", everything, _CONSTANTS)
    for title, changes in mending.detached_at_source(stack_of(finding, "made")):
        yield _cut(title, changes, _CONSTANTS)


def _episode_cleared(finding: Finding) -> Iterator[Candidate]:
    """The lists of an episode run in parallel, so all that are never emptied must be, or they would not line up."""
    for file, backward in islice(statements_on(stack_of(finding, "needed")), 1):
        scope = file.statements_in(file.scope_of(backward))
        everywhere = [(source, statement) for source in remembered() for statement in source.statements]
        filled = {last_name(s.variable) for pair in everywhere for s in stores_in(*pair) if s.appends}
        inside = [s for s in scope if isinstance(file.scope_of(s), Function) or loops_around(file, s)]
        emptied = {last_name(s.variable) for statement in inside for s in stores_in(file, statement) if not s.fills}
        tidy = [s for s in inside if isinstance(s, ast.Delete) or calls_in(s, "clear")]
        emptied |= {last_name(node) for statement in tidy for node in ast.walk(statement)}
        readers = (
            s for s in inside if (s.lineno <= backward.lineno and not hasattr(s, "body")) or isinstance(s, ast.For)
        )
        parts = (part for s in readers for part in _read_parts(file, s))
        lists = list(dict.fromkeys(ast.unparse(part) for part in parts if last_name(part) in filled - emptied))
        for anchor in mending.ends_of_step(finding, file, backward)[::-1] if lists else ():
            title = f"empty {' and '.join(f'`{name}`' for name in lists)} after line {anchor.end_lineno}"
            change = edits.insert_after(file, anchor, [f"{name}.clear()" for name in lists])
            yield Candidate(
                "detach", title, "each update then uses only its own episode", [change], "before-fault", True
            )


def _read_parts(file: SourceFile, statement: ast.stmt) -> Iterator[ast.expr]:
    """The variables that a statement reads, other than to append to them."""
    for node in own_expressions(statement):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(file.parents[node]) != "append":
            yield node


def _forgets(file: SourceFile, statement: ast.stmt, name: str, depth: int = 2) -> bool:
    """Whether a statement, or a function that it calls, is there to detach, reset or empty `name`."""
    for call in calls_in(statement, "clear", "detach_", "zero_"):
        if isinstance(call.func, ast.Attribute) and last_name(call.func.value) == name:
            return True
    for store in stores_in(file, statement):
        if last_name(store.variable) == name and not store.fills:
            return not any(
                last_name(without_subscripts(use)) not in ("shape", "device") for use in operands(store.value)
            )
    value = statement.value if isinstance(statement, ast.Expr) else None
    functions = callees(file, value) if depth and isinstance(value, ast.Call) else []
    return any(
        function.name not in ("forward", "__init__")
        and not _trains(function)
        and any(_forgets(source, inner, name, depth - 1) for inner in source.statements_in(function))
        for source, function in functions
    )


def _trains(function: Function) -> bool:
    return any(isinstance(node, ast.Call) and last_name(node) == "backward" for node in ast.walk(function))


def _mended_attempts(finding: Finding, name: str) -> Iterator[Candidate]:
    """The author has tried to drop the history, and slipped."""
    for file in remembered():
        for statement in file.statements:
            call = getattr(statement, "value", None)
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "detach":
                tensor, loop = edits.text_of(file, call.func.value), file.parents[statement]
                each = isinstance(loop, ast.For) and ast.unparse(loop.target) == tensor
                about = loop if each else statement
                if not any(last_name(part) == name for part in ast.walk(about)):
                    continue
                if each and (isinstance(statement, ast.Expr) or reads(statement) >= {ast.unparse(loop.target)}):  # type: ignore[attr-defined]
                    title = f"detach `{tensor}` in place on line {statement.lineno}, where the copy was thrown away"
                    yield _cut(title, [edits.replace(file, statement, f"{tensor}.detach_()")])
                elif isinstance(statement, ast.Expr):
                    title = f"keep the result of `detach()` on line {statement.lineno}"
                    yield _cut(title, edits.surround(file, statement, f"{tensor} = ", ""))
            if isinstance(statement, ast.For) and isinstance(statement.iter, ast.Call):
                inner = (part for part in ast.walk(statement) if isinstance(part, ast.stmt))
                method = statement.iter.func
                if last_name(method) == "children" and any(_forgets(file, part, name) for part in inner):
                    change = edits.rename_attribute(file, method, "modules")  # type: ignore[arg-type]
                    title = f"reach nested modules too on line {statement.lineno}"
                    yield Candidate(
                        "detach", title, "they then forget as the others do", [change], "before-fault", True
                    )
    for file, backward in statements_on(stack_of(finding, "needed")):
        for other in file.statements_in(file.scope_of(backward)):
            misplaced = other not in edits.block_of(file, backward) and loops_around(file, other)
            is_call = isinstance(other, ast.Expr) and other.lineno > backward.lineno
            if misplaced and is_call and _forgets(file, other, name):
                anchor = edits.block_of(file, backward)[-1]
                title = f"run `{brief(other)}` after every backward pass"
                changes = edits.move(file, [other], anchor, after=True)
                yield Candidate("detach", title, wording.TRUNCATED, changes, "before-fault", cuts=True)


def _resets(finding: Finding, name: str) -> Iterator[Candidate]:
    """Begin each round as the first one began."""
    for file, backward in statements_on(stack_of(finding, "needed")):
        loops = [loop for loop in loops_around(file, backward) if isinstance(loop, Loop)]
        if not loops:
            continue
        first, codes = loops[-1].body[0], []
        for earlier in reversed(file.statements_in(file.scope_of(backward))):
            outside = earlier.lineno < loops[-1].lineno and not hasattr(earlier, "body")
            if outside and _is_fresh(file, earlier, name):
                codes.append(edits.code_of(file, [earlier], comments=False))
        owner = str(finding.evidence.get("name", "")).rpartition(".")[0]
        if owner and mending.is_visible(file, backward, owner):
            codes += [[code] for code in _resets_of_owner(finding, owner, name)]
        for code in filter(None, codes):
            change = edits.insert_before(file, first, code)
            yield Candidate(
                "reset", f"reset `{name}` at the start of each step", _FRESH, [change], "before-fault", True
            )
        return


def _is_fresh(file: SourceFile, statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign) and len(stores := list(stores_in(file, statement))) == 1:
        own = last_name(stores[0].variable) == name and not stores[0].fills
        return own and not any(read.rpartition(".")[2] == name for read in reads(statement))
    return isinstance(statement, ast.Expr) and _forgets(file, statement, name)


def _resets_of_owner(finding: Finding, owner: str, name: str) -> Iterator[str]:
    """What the class itself offers: a method that resets the attribute, or the call that `__init__` sets it from."""
    file = load(finding.cause.file)
    statement = file.statement_at(finding.cause)
    cls = file.class_of(statement) if statement else None
    for method in (node for node in cls.body if isinstance(node, Function)) if cls else ():
        for inner in method.body:
            if isinstance(inner, ast.Assign) and _is_fresh(file, inner, name):
                value = ast.unparse(inner.value)
                if method.name != "__init__" and len(method.args.args) - len(method.args.defaults) == 1:
                    yield f"{owner}.{method.name}()"
                elif all(read.startswith("self.") for read in reads(inner.value)) and "torch." not in value:
                    yield f"{owner}.{name} = {value.replace('self.', owner + '.')}"


def _is_shuffled(finding: Finding) -> bool:
    """A state cannot continue from one batch to the next if the loop draws its batches at random."""
    for file, backward in statements_on(stack_of(finding, "needed")):
        sources = {name for loop in loops_around(file, backward)[-1:] for name in reads(getattr(loop, "iter", loop))}
        for statement in file.statements:
            if any(ast.unparse(store.variable) in sources for store in stores_in(file, statement)):
                calls = (node for node in own_expressions(statement) if isinstance(node, ast.Call))
                if any(is_constant(keyword(c, "shuffle"), True) or last_name(c) == "randperm" for c in calls):
                    return True
    return False
