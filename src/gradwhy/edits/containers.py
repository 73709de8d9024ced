"""Code that takes the history from the tensors in a tuple, a list, a dict or a record."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.edits.ideas import Spelling
from gradwhy.model.repairs import Edit
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, per_file
from gradwhy.source.resolver import (
    Store,
    callees,
    class_named,
    given_for,
    is_shared,
    library_name,
    record_fields,
    stores_in,
)
from gradwhy.source.syntax import brief, is_constant, keyword, last_name
from gradwhy.source.torch_syntax import drops_graph
from gradwhy.source.trees import unparse, walk
from gradwhy.trace.facts import Holder

_WITH_A_PAIR, _WITH_A_TENSOR = ("LSTM", "LSTMCell"), ("GRU", "GRUCell", "RNN", "RNNCell")


def without_history(file: SourceFile, layout: Sequence[str], name: str) -> tuple[str, list[Edit]]:
    """An expression for `name` without history, through all the containers around its tensors, and its imports."""
    mixed = "mixed" in layout
    is_tensor, imports = edits.torch_name(file, "is_tensor") if mixed else ("", [])
    layout = [kind for kind in layout if kind != "mixed"]
    names = [name, *(["group", "entry", "item"][: len(layout) - 1]), "part"][: len(layout) + 1]
    if "object" in layout or len(names) <= len(layout):
        return name, [edits.UNSUITABLE]
    code = f"{names[-1]}.detach()" + (f" if {is_tensor}(part) else part" if mixed and layout else "")
    for kind, outer, inner in reversed(list(zip(layout, names, names[1:], strict=False))):
        each = f"{code} for {inner} in {outer}"
        code = {
            "tuple": f"tuple({each})",
            "list": f"[{each}]",
            "named": f"type({outer})(*({each}))",
            "dict": f"{{key: {code} for key, {inner} in {outer}.items()}}",
        }[kind]
    return code, imports if layout else []


def state_without_history(file: SourceFile, layout: Sequence[str], name: str) -> tuple[str, list[Edit]]:
    """The same for a recurrent state, which another option of the program may make a pair, or a single tensor."""
    files = file.workspace.files
    if (
        tuple(layout) in ((), ("tuple",))
        and any("LSTM" in one.text for one in files)
        and any(map(_chooses_a_cell, files))
    ):
        return f"tuple(part.detach() for part in {name}) if isinstance({name}, tuple) else {name}.detach()", []
    return without_history(file, layout, name)


@per_file
def _chooses_a_cell(file: SourceFile) -> bool:
    """Whether one variable or one statement may get an LSTM, and may get a layer whose state is one tensor."""
    kinds: dict[object, set[bool]] = {}
    for node in file.parents:
        full = library_name(file, node) if isinstance(node, ast.Name | ast.Attribute) else None
        word = node.value if isinstance(node, ast.Constant) else (full or "").removeprefix("torch.nn.")
        if isinstance(word, str) and word in _WITH_A_PAIR + _WITH_A_TENSOR and (full or _looks_up_layers(file)):
            statement = file.statement_of(node)
            targets = [unparse(store.target) for store in stores_in(file, statement)]
            place = (file.scope_of(node), *targets) if full else None
            is_a_choice = not full or len(targets) < 2
            kinds.setdefault(place if is_a_choice else node, set()).add(word in _WITH_A_PAIR)
    return any(len(both) == 2 for both in kinds.values())


def _looks_up_layers(file: SourceFile) -> bool:
    calls = (node for node in file.parents if isinstance(node, ast.Call) and last_name(node) == "getattr")
    return any(call.args and library_name(file, call.args[0]) == "torch.nn" for call in calls)


def fields_without_history(file: SourceFile, owner: str, fields: Sequence[Holder]) -> tuple[list[str], list[Edit]]:
    """The statements that detach the fields of one object. A frozen one is made anew."""
    codes = {field.name: without_history(file, field.layout, f"{owner}.{field.name}") for field in fields}
    imports = [edit for _, needed in codes.values() for edit in needed]
    found = class_named(file, fields[0].owner)
    if found is None or not _is_frozen(found[1]):
        return [f"{owner}.{name} = {code}" for name, (code, _) in codes.items()], imports
    names = [last_name(node.target) for node in found[1].body if isinstance(node, ast.AnnAssign)]
    given = ", ".join(f"{name}={codes[name][0] if name in codes else f'{owner}.{name}'}" for name in names)
    return [f"{owner} = {found[1].name if found[0] is file else f'type({owner})'}({given})"], imports


def _is_frozen(cls: ast.ClassDef) -> bool:
    calls = (item for item in cls.decorator_list if isinstance(item, ast.Call))
    return any(is_constant(keyword(call, "frozen"), True) for call in calls) or "NamedTuple" in map(
        last_name, cls.bases
    )


def stored_parts(file: SourceFile, value: ast.expr) -> list[ast.expr]:
    """The tensors that a stored value may consist of, looking into tuples, dicts and records."""
    if isinstance(value, ast.Tuple | ast.List | ast.Dict):
        items = value.values if isinstance(value, ast.Dict) else value.elts
    elif isinstance(value, ast.Call) and record_fields(file, value) is not None:
        items = [*value.args, *(item.value for item in value.keywords)]
    else:
        return [] if isinstance(value, ast.Constant | ast.Starred) or drops_graph(value) else [value]
    return [part for item in items for part in stored_parts(file, item)]


class _Part(NamedTuple):
    """An expression whose value holds a tensor that was seen, and the containers that are left around that."""

    file: SourceFile
    node: ast.expr
    keys: tuple[object, ...]
    layout: tuple[str, ...]


def as_it_is_stored(store: Store, holders: Sequence[Holder]) -> Iterator[Spelling]:
    """The way to detach exactly what was seen to have a graph in the container that a store fills."""
    depth = len(_keys_of(store.target)) + (store.appends and last_name(store.statement.value) != "extend")  # type: ignore[attr-defined]
    parts: dict[ast.expr, _Part] = {}
    for holder in holders:
        keys = _keys_of(ast.parse("it" + holder.expression.removeprefix(holder.variable), mode="eval").body)
        if len(keys) < depth:
            return
        layout = holder.layout[depth:] if len(keys) > depth else ()
        part = _followed(_Part(store.file, store.value, tuple(keys[depth:]), layout), holder)
        if not hasattr(part.node, "lineno"):  # the arguments of a call, which stand together for what it stores
            return
        parts.setdefault(part.node, part)
    changes = []
    for file, node, left, layout in parts.values():
        code, imports = without_history(file, layout, edits.atom(file, node))
        changes += [edits.replace(file, node, code), *imports] if left else edits.call_on(file, node, "detach()")
    if parts:
        lines = {node.lineno for node in parts}
        what = " and ".join(f"`{brief(node, 40)}`" for node in parts)
        yield Spelling(f"detach {what} on line {min(lines)}", changes)


def _keys_of(node: ast.expr) -> list[object]:
    """The subscripts of `a.b[0]["c"]` after its last attribute, or all that follows a plain name."""
    keys: list[object] = []
    while isinstance(node, ast.Subscript | ast.Attribute):
        if isinstance(node, ast.Attribute) and not any(isinstance(part, ast.Subscript) for part in walk(node)):
            break
        keys.insert(0, node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", ...))
        node = node.value
    return keys


def _followed(part: _Part, holder: Holder) -> _Part:
    """The same tensor, as far into displays and records as its keys lead, and out to the caller of a helper."""
    while True:
        inner = _item(part) if part.keys else None
        if inner is not None:
            part = _Part(part.file, inner, part.keys[1:], part.layout[1:] if part.keys[1:] else ())
        elif part.keys and (returned := _returned_by(part.file, part.node)) is not None:
            part = part._replace(file=returned[0], node=returned[1])
        elif (given := given_for(part.file, part.node, holder.variable)) is not None and given[1] is not part.node:
            return (
                _followed(part._replace(file=given[0], node=given[1]), holder) if part.keys else _Part(*given, (), ())
            )
        else:
            return part


def _returned_by(file: SourceFile, call: ast.expr) -> tuple[SourceFile, ast.expr] | None:
    """The display or the record that a function returns to its only caller."""
    found = callees(file, call) if isinstance(call, ast.Call) and record_fields(file, call) is None else []
    for other, function in found if len(found) == 1 else ():
        returns = [s for s in other.statements_in(function) if isinstance(s, ast.Return)]
        if len(returns) == 1 and (value := returns[0].value) is not None and not is_shared(other, returns[0]):
            return (other, value) if stored_parts(other, value) != [value] else None
    return None


def _item(part: _Part) -> ast.expr | None:
    file, node, (key, *_), _ = part
    if isinstance(node, ast.Dict):
        named = zip(node.keys, node.values, strict=True)
        return next((value for name, value in named if isinstance(name, ast.Constant) and name.value == key), None)
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else []
    if isinstance(node, ast.Call) and (fields := record_fields(file, node)) is not None:
        if isinstance(key, str) and (named_value := keyword(node, key)) is not None:
            return named_value
        items, key = node.args, fields.index(key) if key in fields else key
        if len(items) == 1 and isinstance(items[0], ast.Starred) and (given := given_for(file, items[0].value, "")):
            items = given[1].elts if given[0] is file and isinstance(given[1], ast.Tuple) else []
    is_plain = isinstance(key, int) and key < len(items) and not any(isinstance(i, ast.Starred) for i in items)
    return items[key] if is_plain else None  # type: ignore[call-overload]
