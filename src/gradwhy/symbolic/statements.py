"""Follow statements along the path on which the program trains, keeping only what holds for the others too."""

from __future__ import annotations

import ast
from abc import ABC
from collections.abc import Callable, Iterable
from typing import Any

from gradwhy.model.proofs import Proof
from gradwhy.model.symbolic import Round
from gradwhy.source.syntax import last_name, targets_of
from gradwhy.symbolic.calls import CallEvaluator
from gradwhy.symbolic.conditions import may_fail_once, may_repeat
from gradwhy.symbolic.expressions import OPERATORS, truth
from gradwhy.symbolic.state import Assignments
from gradwhy.symbolic.values import (
    ABSENT,
    GradMode,
    Import,
    Instance,
    Items,
    Layer,
    Namespace,
    Range,
    SymbolicOptimizer,
    Tensor,
    UserClass,
    UserFunction,
    Value,
    ops_in,
    parts,
)

_MOST_STATEMENTS = 20_000  # for one entry point
_FEW, _LONG = 4, 8  # rounds
_STYLES = {"property": "property", "staticmethod": "staticmethod", "classmethod": "classmethod"}
_STYLES |= {"no_grad": "no_grad", "inference_mode": "no_grad", "compile": "", "override": "", "abstractmethod": ""}


class TooLong(Exception):
    pass


class Leave(Exception):
    """`break`, `continue`, `return` or `raise`."""

    def __init__(self, kind: type, value: Value = None) -> None:
        self.kind, self.value = kind, value


class StatementEvaluator(CallEvaluator, ABC):
    def __init__(self, proofs: list[Proof]) -> None:
        super().__init__(proofs)
        self.budget = _MOST_STATEMENTS
        self.defined: list[UserFunction] = []
        self._side_exits: list[tuple[Leave, Assignments]] = []  # of arms that left a loop or a function
        self._actions: dict[type, Callable[[Any], object]] = {
            ast.Assign: self._assign, ast.AnnAssign: self._assign, ast.AugAssign: self._augment, ast.Expr: self._effect,
            ast.If: self._if, ast.For: self._loop, ast.While: self._loop, ast.With: self._with, ast.Try: self._try,
            ast.FunctionDef: self._define, ast.ClassDef: self._class, ast.Import: self._import,
            ast.ImportFrom: self._import, ast.Global: self._share, ast.Nonlocal: self._share, ast.Delete: self._delete,
            ast.Return: self._leave, ast.Break: self._leave, ast.Continue: self._leave, ast.Raise: self._leave,
            ast.Pass: bool, ast.Assert: bool, ast.AsyncFunctionDef: bool,
        }  # fmt: skip

    def restart(self) -> None:
        """For the next entry point."""
        self.budget, self._side_exits = _MOST_STATEMENTS, []
        self.state.grad = True
        self.autograd.start_afresh()

    def execute(self, body: list[ast.stmt]) -> None:
        self.budget -= len(body)
        if self.budget < 0:
            raise TooLong
        for statement in body:
            self._actions.get(type(statement), self._skip)(statement)

    def _skip(self, statement: ast.AST) -> None:
        """A statement that is not followed may change whatever it mentions."""
        for part in ast.walk(statement):
            if type(part) is ast.Name:
                value = self.evaluate(part)
                self.state.forget(value)
                if type(part.ctx) is ast.Store:
                    self.assign(part, self.state.unknown(part, value))
        self.autograd.clear(None)

    def _effect(self, statement: ast.Expr) -> None:
        self.discarded = statement.value
        mode = self.evaluate(statement.value)
        if type(mode) is GradMode and last_name(statement.value) == "set_grad_enabled":
            self.state.grad, self.state.grad_switch = (
                None if self.state.guards else mode.enabled,
                self.state.at(statement.value),
            )

    def _assign(self, statement: ast.Assign | ast.AnnAssign) -> None:
        if statement.value is not None:
            value = self.evaluate(statement.value)
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                self.assign(target, value)

    def _augment(self, statement: ast.AugAssign) -> None:
        target = statement.target
        old, value = self.evaluate(target), self.evaluate(statement.value)
        if type(old) is Tensor and old.certain:
            new = self.tensors.write(OPERATORS.get(type(statement.op), "other") + "_", statement, old, [value])
            if type(target) is ast.Attribute and target.attr in ("data", "grad"):
                return
        elif type(old) is Items:
            self.containers.scramble(old, value)
            return
        else:
            new = self.combine(statement.op, statement, old, value)
        self.assign(target, new)

    def assign(self, target: ast.expr, value: Value) -> None:
        state = self.state
        if isinstance(target, ast.Tuple | ast.List):
            fits = type(value) is Items and value.kind in ("tuple", "list") and len(value.items) == len(target.elts)
            fits = fits and value.exact and not any(type(part) is ast.Starred for part in target.elts)
            for at, part in enumerate(target.elts):
                self.assign(part, value.items[at] if fits else self.containers.any_member(value, part))
            return
        if isinstance(target, ast.Starred):
            self.assign(target.value, state.unknown(target, value))
            return
        kept = self.containers.keep(value, target, type(target) is ast.Subscript)
        if kept and type(value) is Tensor and value.op and value.op.adds:
            self.autograd.totals.append((kept, value.op))
        if isinstance(target, ast.Name):
            if state.rounds and type(value) in (int, float) and value:  # a counter has other values in later rounds
                value = Tensor()
            scope = self.scope.shared.get(target.id, self.scope)
            state.put(scope.names, target.id, state.unknown(target, value) if target.id in scope.volatile else value)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self.evaluate(target.value), target, value)
        elif isinstance(target, ast.Subscript):
            box, key = self.evaluate(target.value), self.evaluate(target.slice)
            if type(box) is Items:
                self.containers.set_item(box, key, value)
            elif type(box) is Tensor and box.certain:
                self.tensors.write("__setitem__", target, box, [value])
            else:
                self._give_away(box, value)

    def _set_attribute(self, owner: Value, target: ast.Attribute, value: Value) -> None:
        if target.attr == "requires_grad":
            self.tensors.require_grad(target, owner, value)
        elif target.attr == "grad":
            self.autograd.clear(None)
        elif type(owner) is Instance:
            counts = self.state.rounds and type(value) in (int, float) and value
            self.state.put(owner.attributes, target.attr, Tensor() if counts else value)
        elif type(owner) in (Namespace, UserClass):
            self.state.put(owner.names if type(owner) is Namespace else owner.members, target.attr, value)
        elif target.attr != "data":
            self._give_away(owner, value)

    def _give_away(self, owner: Value, value: Value) -> None:
        if type(owner) in (Layer, Instance):
            self.state.forget(owner)
        self.state.forget(value, tensors=False)

    def _delete(self, statement: ast.Delete) -> None:
        for target in statement.targets:
            box = self.evaluate(target.value) if isinstance(target, ast.Subscript) else None
            if type(box) is Items:
                whole = isinstance(target, ast.Subscript) and ast.unparse(target.slice) == ":"
                self.containers.method(box, "clear" if whole else "pop", target, [])
            elif isinstance(target, ast.Name | ast.Attribute):
                self.assign(target, self.state.unknown(target))

    def _leave(self, statement: ast.stmt) -> None:
        value = statement.value if isinstance(statement, ast.Return) else None
        raise Leave(type(statement), value and self.evaluate(value))

    def _if(self, statement: ast.If) -> None:
        known = truth(self.evaluate(statement.test))
        if known is None:
            self.either(statement.test, (lambda: self.execute(statement.body), lambda: self.execute(statement.orelse)))
        else:
            self.execute(statement.body if known else statement.orelse)

    def either(self, test: ast.expr, arms: Iterable[Callable[[], Value]]) -> Value:
        """The value of two arms. One that trains is taken as the path; otherwise only what they agree on is kept."""
        state = self.state
        before = state.trail, state.guards, state.repeats
        trail = state.trail = [] if state.trail is None else state.trail
        staying, leaving, trains = [], [], []
        try:
            for number, arm in enumerate(arms):
                state.guards, state.repeats = before[1] | {(test, number)}, before[2] and may_repeat(test)
                mark, events = len(trail), state.training_events
                try:
                    staying.append((arm(), state.undo(mark)))
                    trains.append(state.training_events > events)
                except Leave as leave:
                    leaving.append((leave, state.undo(mark)))
        finally:
            state.trail, state.guards, state.repeats = before
        leaving.sort(key=lambda pair: pair[0].kind is ast.Raise)
        path = leaving.pop(0) if not staying else staying.pop(trains.index(True) if True in trains else 0)
        self._side_exits += [pair for pair in leaving if pair[0].kind is not ast.Raise]
        if any(pair[0].kind in (ast.Continue, ast.Return) for pair in leaving) and may_fail_once(test):
            state.repeats = False  # for the rest of the round or the function
        value, writes = path
        for other, theirs in staying:
            for identity, (table, _) in writes.items() if True not in trains else ():
                if identity not in theirs:
                    theirs[identity] = table, table.get(identity[1], ABSENT)
            value = state.join(value, other, test)
        for (_, key), (table, mine) in writes.items():
            if mine is not ABSENT:
                state.put(table, key, mine)
        for _, theirs in staying:
            state.weaken(theirs, test)
        if type(value) is Leave:
            raise value
        return value

    def _rejoin(self, mark: int, kinds: tuple[type, ...], node: ast.AST, value: Value = None) -> Value:
        """`value`, joined with those of the arms that left early and arrive here too."""
        exits = self._side_exits[mark:]
        self._side_exits[mark:] = [pair for pair in exits if pair[0].kind not in kinds]
        for leave, writes in exits:
            if leave.kind in kinds:
                self.state.weaken(writes, node)
                value = self.state.join(value, leave.value, node)
        return value

    def _loop(self, loop: ast.For | ast.While) -> None:
        state, mark, outer = self.state, len(self._side_exits), self.state.rounds
        source = self.evaluate(loop.iter) if isinstance(loop, ast.For) else Range(None)
        members, exact = self.containers.members(source, loop)
        counts = type(source) is Range and bool(outer) and source.values is not None and len(source.values) <= _FEW
        if counts:  # such a loop picks among networks or losses
            members, exact = list(source.values or ()), True
        networks = exact and any(
            type(p) in (Layer, Instance, SymbolicOptimizer) for p in parts(Items("", tuple(members)), False)
        )
        is_long = not exact and not (type(source) is Range and source.values is not None and len(source.values) < _LONG)
        identity, repeats = state.tick(), state.repeats
        try:
            for member in members:
                state.rounds = (*outer, Round(identity, state.tick(), is_long, exact, networks))
                if counts and isinstance(target := getattr(loop, "target", None), ast.Name):
                    state.put(self.scope.names, target.id, member)
                elif isinstance(loop, ast.For):
                    self.assign(loop.target, member)
                elif truth(self.evaluate(loop.test)) is False:
                    break
                try:
                    self.execute(loop.body)
                except Leave as leave:
                    if leave.kind is ast.Break:
                        break
                    if leave.kind is not ast.Continue:
                        raise
                state.repeats = repeats
                self._rejoin(mark, (ast.Continue,), loop)
        finally:
            state.rounds, state.repeats = outer, repeats
        self._rejoin(mark, (ast.Break, ast.Continue), loop)
        if loop.orelse:
            self._skip(ast.Module(loop.orelse, []))

    def _with(self, statement: ast.With) -> None:
        state, catches = self.state, False
        before, switched = (state.grad, state.grad_switch), False
        for item in statement.items:
            manager = self.evaluate(item.context_expr)
            name = last_name(item.context_expr).lower()
            if type(manager) is GradMode:
                state.grad, state.grad_switch, switched = manager.enabled, state.at(item.context_expr), True
            elif "raises" in name or name == "suppress":
                catches = True
            elif type(manager) is not Tensor or (
                manager.op is not None and name not in ("open", "accumulate", "no_sync")
            ):
                state.grad, switched = None, True  # the user's own context may switch gradients off
            if item.optional_vars is not None:
                self.assign(item.optional_vars, state.unknown(item.optional_vars, manager))
        self.autograd.catching += catches
        try:
            self.execute(statement.body)
        finally:
            self.autograd.catching -= catches
            if switched:
                state.grad, state.grad_switch = before

    def _try(self, statement: ast.Try) -> None:
        handled = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in statement.handlers)
        catches = "Exception" in handled or "RuntimeError" in handled
        self.autograd.catching += catches
        try:
            self.execute(statement.body)
        finally:
            self.autograd.catching -= catches
        self.execute(statement.orelse)
        self.execute(statement.finalbody)

    def run_body(self, function: UserFunction) -> Value:
        if isinstance(function.node, ast.Lambda):
            return self.evaluate(function.node.body)
        mark, value, repeats = len(self._side_exits), None, self.state.repeats
        try:
            self.execute(function.node.body)
        except Leave as leave:
            value = leave.value if leave.kind is ast.Return else self.state.unknown(function.node)
        self.state.repeats = repeats
        return self._rejoin(mark, (ast.Return, ast.Break, ast.Continue), function.node, value)

    def _function(self, node: ast.FunctionDef, owner: UserClass | None = None) -> UserFunction:
        styles = {_STYLES.get(last_name(decorator), "unknown") for decorator in node.decorator_list} - {""}
        style = "unknown" if len(styles) > 1 else next(iter(styles), "")
        self.defined.append(UserFunction(node, self.scope, self.state.path, owner, style))
        return self.defined[-1]

    def _define(self, node: ast.FunctionDef) -> None:
        self.state.put(self.scope.names, node.name, self._function(node))

    def _class(self, node: ast.ClassDef) -> None:
        cls = UserClass(node, [self.evaluate(base) for base in node.bases], {})
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef):
                cls.members[statement.name] = self._function(statement, cls)
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Constant):
                cls.members |= {last_name(target): self.evaluate(statement.value) for target in targets_of(statement)}
        self.state.put(self.scope.names, node.name, cls)

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for alias in statement.names:
            if isinstance(statement, ast.ImportFrom):
                name, wanted = alias.asname or alias.name, (statement.module or "", statement.level, alias.name)
            else:
                name = alias.asname or alias.name.partition(".")[0]
                wanted = (alias.name if alias.asname else name), 0, None  # type: ignore[assignment]
            imported = Import(self.state.path, *wanted)
            if name != "*":
                self.scope.names[name] = imported
            elif (
                type(module := self.resolve(Import(imported.path, imported.module, imported.level, None))) is Namespace
            ):
                self.scope.names.update({key: value for key, value in module.names.items() if key[0] != "_"})

    def _share(self, statement: ast.Global | ast.Nonlocal) -> None:
        for name in statement.names:
            scope = self.scope.outer
            while scope and scope.outer and (isinstance(statement, ast.Global) or name not in scope.names):
                scope = scope.outer
            self.scope.shared[name] = scope or self.scope

    def release(self, value: Value) -> None:
        """What an entry point hands back may be backpropagated by its caller."""
        for op in ops_in(value):
            op.escaped = True
