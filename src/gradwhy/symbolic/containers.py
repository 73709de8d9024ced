"""Python's own containers and built-in functions."""

from __future__ import annotations

import ast

from gradwhy.model.symbolic import Kept
from gradwhy.symbolic.autograd import Autograd
from gradwhy.symbolic.harmless import PLAIN_BUILTINS
from gradwhy.symbolic.values import CONSTANTS, Instance, Items, Layer, Range, Tensor, Value, ops_in, tensors_in

_LONGEST = 16  # members that are followed one by one
_SEQUENCES = ("tuple", "list", "sorted", "reversed", "iter", "deque", "tqdm")


class Containers:
    def __init__(self, autograd: Autograd) -> None:
        self._autograd, self._state, self._tensors = autograd, autograd.state, autograd.tensors

    def members(self, source: Value, node: ast.AST) -> tuple[list[Value], bool]:
        """What a loop over `source` sees, and whether that is all. Two rounds stand for an unknown number."""
        source = source.children if type(source) is Layer and source.children else source
        if type(source) is Range:
            count = 2 if source.values is None else len(source.values[:2])
            indices = [Tensor() for _ in range(count)]
            for index in indices:
                index.is_index = True
            return indices, source.values is not None and count == len(source.values)
        if type(source) is Items and source.kind == "dict":
            source = Items("list", source.keys, source.exact)
        if type(source) is Items and source.kind == "pieces":
            return [self.any_member(source, node) for _ in range(2)], False
        if type(source) is Items and (source.items or source.exact):
            if len(source.items) > _LONGEST:
                self._state.forget(source)
            return list(source.items[:_LONGEST]), source.exact and len(source.items) <= _LONGEST
        return [self.any_member(source, node, True) for _ in range(2)], False

    def any_member(self, source: Value, node: ast.AST, in_loop: bool = False) -> Value:
        if type(source) is Items and source.kind == "pieces":
            piece = self._tensors.piece(node, source.items[0].op)
            piece.cut = source.items[0].cut
            return piece
        if type(source) is Tensor and (source.op is None or source.certain):
            return self._tensors.compute("__getitem__", node, [source], False)
        if type(source) is Items and any(type(item) is not Tensor for item in source.items):
            self._state.forget(source, tensors=False)  # whatever is done to this member will go unseen
        member = self._state.unknown(node, source)
        assert member.op is not None
        member.op.is_data = all(not op.sure and (in_loop or op.is_data) for op in member.op.maybe)
        return member

    def item(self, source: Value, key: Value, node: ast.AST) -> Value:
        source = source.children if type(source) is Layer and source.children else source
        if type(source) is Items and source.kind == "dict" and type(key) in CONSTANTS and key in source.keys:
            return source.items[source.keys.index(key)]
        if type(source) is Items and source.kind in ("tuple", "list"):
            if type(key) is int and source.exact and -len(source.items) <= key < len(source.items):
                return source.items[key]
            if type(key) is slice and source.exact:
                return Items(source.kind, source.items[key])
            if type(key) is int and key == -1 and source.items and not source.lost and not source.bounded:
                return source.items[-1]
        return self.any_member(source, node)

    def set_item(self, box: Items, key: Value, value: Value) -> None:
        put, items = self._state.put, list(box.items)
        if box.kind == "dict" and type(key) in CONSTANTS:
            if key not in box.keys:
                put(vars(box), "keys", (*box.keys, key))
                items.append(value)
            items[box.keys.index(key)] = value
        elif box.kind == "list" and type(key) is int and box.exact and -len(items) <= key < len(items):
            items[key] = value
        else:
            self.scramble(box, value)
            return
        put(vars(box), "items", tuple(items))

    def scramble(self, box: Items, *added: Value) -> None:
        """After a change that cannot be followed, no member is certain."""
        box.lost += ops_in(Items("tuple", (*box.items, *added)))
        box.bounded = True
        for member in (*box.items, *added):
            if type(member) is not Tensor:
                self._state.forget(member, tensors=False)
        for key, value in (("items", ()), ("keys", ()), ("exact", False)):
            self._state.put(vars(box), key, value)

    def keep(self, value: Value, target: ast.expr, fills: bool) -> Kept | None:
        kept = None
        for tensor in tensors_in(value) if type(value) in (Tensor, Items) else ():
            if tensor.op is not None and not tensor.op.is_leaf:
                structure = "tensor" if tensor is value else value.kind if tensor in value.items else "nested"
                kept = Kept(self._state.at(target), target, self._state.tick(), structure, fills)
                tensor.op.kept += (kept,)
        return kept

    def method(self, box: Items, name: str, node: ast.AST, arguments: list[Value]) -> Value:
        state = self._state
        if name == "append" and arguments and box.kind == "list":
            state.put(vars(box), "items", (*box.items, arguments[0]))
            if not all(made.is_exact for made in state.rounds):
                state.put(vars(box), "exact", False)
            target = getattr(getattr(node, "func", None), "value", None)
            if target is not None and (kept := self.keep(arguments[0], target, True)):
                self._autograd.fillings += [(kept, box, t.op) for t in tensors_in(arguments[0]) if t.op]
            return None
        if name == "popleft" and box.items:
            first, box.bounded = box.items[0], True
            state.put(vars(box), "items", box.items[1:])
            return first
        if name == "clear":
            box.bounded = True
            for key, value in (("items", ()), ("keys", ()), ("exact", True)):
                state.put(vars(box), key, value)
            return None
        if name in ("values", "keys", "items") and box.kind == "dict":
            pairs = tuple(Items("tuple", pair) for pair in zip(box.keys, box.items, strict=False))
            view = Items("list", {"values": box.items, "keys": box.keys, "items": pairs}[name], box.exact)
        elif name == "copy":
            view = Items(box.kind, box.items, box.exact, box.keys)
        else:
            result = state.unknown(node, box, *arguments)
            if name not in ("get", "index", "count"):
                self.scramble(box, *arguments)
            return result
        view.lost = box.lost
        return view

    def builtin(self, name: str, node: ast.AST, arguments: list[Value], options: dict[str, Value]) -> Value:
        """The result of a built-in function; NotImplemented for one that is not known."""
        first = arguments[0] if arguments else None
        if name in PLAIN_BUILTINS:
            return Tensor()
        if name == "filter" and len(arguments) == 2 and type(arguments[1]) is Items:
            if "requires_grad" in ast.unparse(node):
                return Items("list", arguments[1].items, False)
        if name in ("min", "max", "abs", "next") and all(type(given) is not Instance for given in arguments):
            return self._state.unknown(node, *arguments) if ops_in(Items("", tuple(arguments))) else Tensor()
        if name in ("float", "int"):
            return self._tensors.cut("detach", node, first, False)
        if name in ("range", "trange"):
            known = arguments and all(type(bound) is int for bound in arguments) and arguments[2:] != [0]
            return Range(range(*arguments[:3])[: 1 << 30] if known else None)
        if name == "sum" and type(first) is Items:
            return self._tensors.compute("add", node, arguments, False)
        if name == "dict" and not arguments and "**" not in options:
            return Items("dict", tuple(options.values()), True, tuple(options))
        if name in _SEQUENCES and type(first) is Range:
            return first
        if name in _SEQUENCES:
            items, exact = self.members(first, node) if arguments else ([], True)
            if name == "deque" and (len(arguments) > 1 or options):
                return NotImplemented
            ordered = items[::-1] if name == "reversed" else items
            made = Items("tuple" if name == "tuple" else "list", tuple(ordered), exact and name != "sorted")
            made.lost = getattr(first, "lost", ())
            return made
        if name in ("zip", "enumerate") and arguments:
            columns = [self.members(source, node) for source in (arguments if name == "zip" else arguments[:1])]
            exact = all(whole for _, whole in columns)
            if name == "enumerate":
                indices = self.members(Range(None), node)[0][:1] * len(columns[0][0])
                columns.insert(0, (indices, exact))
            if len({len(items) for items, _ in columns}) > 1 and not exact:  # the rest must not go unvisited
                longest = max(len(items) for items, _ in columns)
                for at, (items, whole) in enumerate(columns):
                    items += [self.any_member(arguments[at], node) for _ in range(0 if whole else longest - len(items))]
            return Items(
                "list", tuple(Items("tuple", row) for row in zip(*(c for c, _ in columns), strict=False)), exact
            )
        return NotImplemented
