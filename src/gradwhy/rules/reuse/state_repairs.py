"""Repairs for what one step hands to the next: carried-state and accumulated-loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Edit, Repair
from gradwhy.rules import mending
from gradwhy.rules.mending import stack_of
from gradwhy.rules.reuse import wording
from gradwhy.source import edits
from gradwhy.source.callees import callees
from gradwhy.source.dependence import beside, calls_in, operands, outwards, reads, statements_on
from gradwhy.source.files import Function, SourceFile, load, own_expressions, remembered
from gradwhy.source.stores import Store, stores_at, stores_in
from gradwhy.source.syntax import Loop, brief, is_constant, keyword, last_name, loops_around, without_subscripts

_CONSTANTS = "stored entries keep their values, and are constants to later steps"
_FRESH = "each step starts from the initial state; right only if the batches are independent of each other"
_ONCE = "each term gives its gradient exactly once"


def carried(finding: Finding) -> Iterator[Repair]:
    store = _store(finding)
    name = last_name(store.variable) if store else (finding.variable or "").rpartition(".")[2]
    resets = list(islice(_resets(finding, name), 3))
    yield from _mended_attempts(finding, name)
    if _is_shuffled(finding):
        yield from resets
    if store and store.fills:
        yield from _at_store(finding, store)
    yield from _after_the_step(finding)
    yield from _at_reads(finding, name)
    if store and not store.fills and loops_around(store.file, store.statement):  # as in a generator of states
        last, variable = edits.block_of(store.file, store.statement)[-1], ast.unparse(store.variable)
        code, imports = _detached(store.file, finding, variable)
        change = edits.insert_after(store.file, last, [f"{variable} = {code}"])
        yield _cut(f"detach `{variable}` after line {last.end_lineno}", [change, *imports])
    if not (store and store.fills):
        yield from _at_store(finding, store)
    yield from resets


def _store(finding: Finding) -> Store | None:
    stores = stores_at(finding.cause)
    return next((s for s in stores if ast.unparse(s.variable) == finding.variable), next(iter(stores), None))


def _cut(title: str, changes: list[Edit], effect: str = wording.TRUNCATED) -> Repair:
    return Repair("detach", title, effect, changes, "fault", cuts=True)


def _detached(file: SourceFile, finding: Finding, name: str) -> tuple[str, list[Edit]]:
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


def _spellings(finding: Finding, file: SourceFile, statement: ast.stmt) -> list[str]:
    """The names of the carrier that are known where a statement stands."""
    names = [finding.evidence.get("name"), finding.variable]
    return [name for name in dict.fromkeys(names) if name and mending.is_visible(file, statement, name)]


def _after_the_step(finding: Finding) -> Iterator[Repair]:
    for file, backward in statements_on(stack_of(finding, "needed")):
        for anchor in mending.ends_of_step(finding, file, backward):
            for name in _spellings(finding, file, backward):
                code, imports = _detached(file, finding, name)
                if isinstance(file.scope_of(anchor), Function) and not mending.may_assign(file, anchor, name):
                    continue
                change = edits.insert_after(file, anchor, [f"{name} = {code}"])
                yield _cut(f"detach `{name}` after line {anchor.end_lineno}", [change, *imports])


def _at_reads(finding: Finding, name: str) -> Iterator[Repair]:
    places = [*islice(statements_on(stack_of(finding, "used")), 3), *statements_on((finding.cause,))]
    for file, statement in dict.fromkeys(places):
        uses = [use for use in operands(statement) if last_name(without_subscripts(use)) == name]
        changes = []
        for use in uses:
            code, imports = _detached(file, finding, edits.text_of(file, use))
            plain = edits.call_on(file, use, "detach()")
            changes += plain if isinstance(use, ast.Subscript) else [edits.replace(file, use, code), *imports]
        if isinstance(statement, ast.AugAssign) and last_name(statement.target) == name:
            changes = [mending.spelled_out(file, statement, ".detach()")]
        yield _cut(f"detach `{name}` where line {statement.lineno} reads it", changes)


def _at_store(finding: Finding, store: Store | None) -> Iterator[Repair]:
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


def _mended_attempts(finding: Finding, name: str) -> Iterator[Repair]:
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
                    yield Repair("detach", title, "they then forget as the others do", [change], "before-fault", True)
    for file, backward in statements_on(stack_of(finding, "needed")):
        for other in file.statements_in(file.scope_of(backward)):
            misplaced = other not in edits.block_of(file, backward) and loops_around(file, other)
            is_call = isinstance(other, ast.Expr) and other.lineno > backward.lineno
            if misplaced and is_call and _forgets(file, other, name):
                anchor = edits.block_of(file, backward)[-1]
                title = f"run `{brief(other)}` after every backward pass"
                changes = edits.move(file, [other], anchor, after=True)
                yield Repair("detach", title, wording.TRUNCATED, changes, "before-fault", cuts=True)


def _resets(finding: Finding, name: str) -> Iterator[Repair]:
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
            yield Repair("reset", f"reset `{name}` at the start of each step", _FRESH, [change], "before-fault", True)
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


def accumulated(finding: Finding) -> Iterator[Repair]:
    store = _store(finding)
    if store is None:
        return
    yield from _fresh_default(store)
    needed, freed = stack_of(finding, "needed"), stack_of(finding, "freed", "entered")
    for file, backward in islice(statements_on(needed), 3):
        adding = beside(file, store.statement, backward) if file is store.file else None
        for name in _spellings(finding, file, backward):
            ends = mending.ends_of_step(finding, file, backward)[::-1]
            code = _emptied(store, name)
            resets = [edits.insert_after(file, anchor, [code]) for anchor in ends]
            if adding is not None and adding is not store.statement:
                resets.insert(0 if freed != needed else len(resets), edits.insert_before(file, adding, [code]))
            offers = [
                Repair("reset", f"start `{name}` afresh in each step", _ONCE, [e], "before-fault") for e in resets
            ]
            detached, imports = _detached(file, finding, name)
            for anchor in () if store.appends else ends[::-1]:
                changes = [edits.insert_after(file, anchor, [f"{name} = {detached}"]), *imports]
                title = f"detach `{name}` after line {anchor.end_lineno}"
                repair = Repair("reset", title, _only_newest(file, backward, name), changes, "fault", cuts=True)
                keeps_counting = adding is store.statement or _is_read_later(file, backward, name)
                offers.insert(0 if keeps_counting else len(offers), repair)
            yield from offers
        if adding is store.statement:
            yield from _once_after_the_loop(finding, file, backward)


def _fresh_default(store: Store) -> Iterator[Repair]:
    """`def f(losses=[])` makes one list for all calls."""
    file, name = store.file, ast.unparse(store.variable)
    scope = file.scope_of(store.statement)
    if not isinstance(scope, Function):
        return
    for argument, default in zip(reversed(scope.args.args), reversed(scope.args.defaults), strict=False):
        if argument.arg == name and isinstance(default, ast.List | ast.Dict):
            code = [f"{name} = {ast.unparse(default)} if {name} is None else {name}"]
            first = scope.body[ast.get_docstring(scope) is not None]
            changes = [edits.replace(file, default, "None"), edits.insert_before(file, first, code)]
            yield Repair("reset", f"give each call its own `{name}`", _ONCE, changes, "before-fault")


def _emptied(store: Store, name: str) -> str:
    if store.fills:
        return f"{name}.clear()"
    starts = [
        other.value
        for statement in store.file.statements
        for other in stores_in(store.file, statement)
        if ast.unparse(other.target) == ast.unparse(store.target) and not operands(other.value)
        if not other.accumulates and last_name(other.value) != "detach"
    ]
    return f"{name} = {edits.text_of(store.file, starts[0]) if starts else '0.0'}"


def _is_read_later(file: SourceFile, backward: ast.stmt, name: str) -> bool:
    end = max((loop.end_lineno for loop in loops_around(file, backward)[-1:]), default=0)  # type: ignore[attr-defined]
    later = (s for s in file.statements_in(file.scope_of(backward)) if s.lineno > end)
    return any(name in reads(statement) for statement in later)


def _only_newest(file: SourceFile, backward: ast.stmt, name: str) -> str:
    divisors = [
        node.right
        for statement in edits.block_of(file, backward)
        for node in own_expressions(statement)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and ast.unparse(node.left) == name
        if statement.lineno <= backward.lineno
    ]
    scale = f", scaled by 1/{edits.atom(file, divisors[0])}" if divisors else ""
    return f"`{name}` keeps its value, but only the newest batch contributes a gradient{scale}"


def _once_after_the_loop(finding: Finding, file: SourceFile, backward: ast.stmt) -> Iterator[Repair]:
    around = outwards(file, backward)
    update = mending.beside_on(stack_of(finding, "update"), file, backward)
    if update and len(around) > 2 and isinstance(around[1], Loop) and isinstance(around[2], Loop):
        title = f"run the backward pass and the update once, after the loop on line {around[1].lineno}"
        effect = "all its batches then contribute to one update, so there are far fewer updates"
        yield Repair("once", title, effect, edits.move(file, [backward, update], around[1], after=True), "start")
