"""Follow a program from its top level, and then from each function that trains and was never called."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Callable, Sequence

from gradwhy.model.proofs import Proof
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import LIBRARIES, find_module
from gradwhy.symbolic.autograd import Raises
from gradwhy.symbolic.statements import Leave, StatementEvaluator, TooLong
from gradwhy.symbolic.values import Import, Instance, Items, Library, Namespace, UserFunction, Value

TRAINS = re.compile(r"\.backward\s*\(|\bgrad\s*\(")

ReadModule = Callable[[str], SourceFile | None]


class Interpreter(StatementEvaluator):
    def __init__(self, read: ReadModule, proofs: list[Proof]) -> None:
        super().__init__(proofs)
        self._read = read
        self._modules: dict[str, Namespace] = {}
        self._files: dict[str, SourceFile] = {}
        self._generators: dict[ast.AST, bool] = {}
        self.complete = True

    def follow(self, parts: Sequence[SourceFile]) -> None:
        """One file, or the cells of a notebook."""
        self.scope = main = Namespace(parts[0].path, {"__name__": "__main__"})
        self._files |= {part.path: part for part in parts}

        def top_level() -> None:
            for part in parts:
                self.state.path = part.path
                self.execute(part.tree.body)

        self._attempt(top_level)
        own = {part.path for part in parts}
        waiting = [f for f in self.defined if f.path in own and f.scope is main and self._mentions(f, TRAINS)]
        for function in waiting:
            if function.node not in self.followed:
                self._attempt(lambda function=function: self._enter_blind(function))  # type: ignore[misc]

    def _attempt(self, action: Callable[[], None]) -> None:
        self.restart()
        try:
            with contextlib.suppress(Leave):
                action()
            self.autograd.finish()
        except Raises:
            pass
        except (TooLong, RecursionError):
            self.complete = False

    def _enter_blind(self, function: UserFunction) -> None:
        """With nothing known about its arguments, or about its object."""
        self.state.path, unknown = function.path, {"**": None}
        receiver = [Instance(function.owner)] if function.owner and function.style != "staticmethod" else []
        for value in list(function.scope.names.values()):
            self.state.forget(value)
        self.release(Items("tuple", (self.enter(function, function.node, [*receiver], unknown), *receiver)))

    def _mentions(self, function: UserFunction, words: re.Pattern[str]) -> bool:
        lines = self._files[function.path].lines[function.node.lineno - 1 : function.node.end_lineno]
        return words.search("\n".join(lines)) is not None

    def is_generator(self, function: UserFunction) -> bool:
        if function.node not in self._generators:
            self._generators[function.node] = self._mentions(function, re.compile(r"\byield\b"))
        return self._generators[function.node]

    def resolve(self, wanted: Import) -> Value:
        dotted = ".".join(filter(None, (wanted.module, wanted.name)))
        if not wanted.level and dotted.partition(".")[0] in LIBRARIES:
            return Library(dotted)
        module = self._module(find_module(wanted.path, wanted.module, wanted.level))
        if module is not None and wanted.name is not None:
            value = module.names.pop(wanted.name, self)  # out of the way while it is resolved: imports form cycles
            if value is not self:
                module.names[wanted.name] = value = self.resolve(value) if type(value) is Import else value
                return value
        if wanted.name is not None:
            module = self._module(find_module(wanted.path, dotted, wanted.level))
        return module or Library(dotted if not wanted.level else f"project.{dotted}")

    def _module(self, path: str | None) -> Namespace | None:
        file = self._read(path) if path and path not in self._modules else None
        if file is not None:
            state = self.state
            self._files[file.path] = file
            saved = self.scope, state.path, state.caller, state.rounds, state.trail, state.grad, state.guards
            self.scope = self._modules[file.path] = Namespace(file.path, {"__name__": "imported"})
            state.path, state.caller, state.rounds, state.trail, state.grad = file.path, None, (), None, True
            try:
                with contextlib.suppress(Leave):
                    self.execute(file.tree.body)
            finally:
                self.scope, state.path, state.caller, state.rounds, state.trail, state.grad, state.guards = saved
        return self._modules.get(path or "")
