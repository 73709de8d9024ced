"""Follow a program from its top level, and then from each function and module that trains and was never run."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from gradwhy.model.evidence import Diagnosis
from gradwhy.model.proofs import EntryPoint, Proof
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import LIBRARIES
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic import frameworks
from gradwhy.symbolic.definitions import Definitions
from gradwhy.symbolic.exits import Leave
from gradwhy.symbolic.graph import PassAction, possible_ancestry
from gradwhy.symbolic.lifetimes import kept_graphs, unused_retains
from gradwhy.symbolic.options import Options
from gradwhy.symbolic.project import Project, backward_offsets, is_a_backward_call
from gradwhy.symbolic.standstills import rates_of_zero, states_cut_short, without_slope
from gradwhy.symbolic.state import Raises, TooLong
from gradwhy.symbolic.transcript import Transcript
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Class,
    Function,
    Import,
    Invocation,
    Items,
    Namespace,
    Object,
    Value,
    is_live,
    library,
)
from gradwhy.trace.events import Event


class Showing(NamedTuple):
    found: Diagnosis
    conditions: tuple[str, ...]  # that were assumed
    alone: EntryPoint | None  # the function that shows it, where that was followed without a caller


class Judge(Protocol):
    """The rules, which this package does not know."""

    source: Workspace

    def of_proofs(self, proofs: Iterable[Proof]) -> Iterable[Diagnosis]: ...

    def of_events(self, events: Iterable[Event], transcript: Transcript) -> Iterable[Diagnosis]: ...


class Interpreter(Definitions):
    def __init__(self, project: Project, options: Options, judge: Judge) -> None:
        super().__init__(options)
        self.actions |= {ast.Import: self._import, ast.ImportFrom: self._import}
        self._project, self._judge = project, judge
        self._waiting: list[Import] = []  # that nothing may have used yet
        self._modules: dict[str, Namespace] = {}
        self.proven: list[Showing] = []
        self.is_too_long = False
        self.files: dict[str, SourceFile] = {}

    def follow(self, parts: Sequence[SourceFile]) -> None:
        """The top level of one file, or the cells of a notebook."""
        state = self.state
        state.entry = parts[0].path
        self._main = Namespace(state.entry, {"__name__": "__main__", "__file__": state.entry}, None, 0)
        self._own = {part.path for part in parts}

        def top_level() -> None:
            for part in parts:
                self._note(part)
                self.files[part.path] = part
                # A function of a cell keeps its cell's path, and shares the names of all.
                state.scope, state.path = Namespace(part.path, self._main.names, None, 0), part.path
                self.execute(part.tree.body)

        self._attempt(top_level, None)

    def follow_the_rest(self, done: set[ast.AST]) -> None:
        """Each training module and function of those files that no run has entered."""
        for cls in [cls for cls in self.classes if cls.scope.path in self._own]:
            step = next(
                (one.members[name] for one in cls.lineage for name in frameworks.STEPS if name in one.members), None
            )
            runner = frameworks.runner_of(cls)
            if (
                runner
                and type(step) is Function
                and not step.scope.is_a_model
                and step.node not in self.followed | done
            ):
                self._attempt(partial(self._train_blind, cls, runner, step), step)
        for function in [one for one in self.functions if one.scope.path in self._own and one.scope.outer is None]:
            if function.node not in done and function.node not in self.followed and self._trains(function):
                self._attempt(partial(self._enter_blind, function), function)

    def entered_elsewhere(self) -> set[EntryPoint]:
        """The functions of imported modules that it has called."""
        imported = (one for one in self.functions if one.scope.path not in self._own) if self._modules else ()
        return {_entry_point(function) for function in imported if function.node in self.followed}

    def dismantle(self) -> None:
        """Let all that it has made be freed at once, as collecting it as garbage is slow."""
        torch = self.torch
        services = torch, torch.tensor_calls, self.libraries, self.libraries.builtins, self
        for scope in self._modules.values():
            scope.names.clear()
        knots, self.state.knots = self.state.knots, []
        for knot in (*knots, *self.libraries.parsers.values(), *services):
            knot.__dict__.clear()

    def _trains(self, function: Function) -> bool:
        node = function.node
        lines = self.lines[function.scope.path][node.lineno - 1 : node.end_lineno]
        return bool(backward_offsets("\n".join(lines))) and any(map(is_a_backward_call, walk(node)))

    def _attempt(self, action: Callable[[], None], alone: Function | None) -> None:
        state = self.state
        state.start_afresh()
        self.gradients.start_afresh()
        self.autograd.start_afresh()
        self.side_exits.clear()
        self.pacing.running.clear()
        try:
            try:
                action()
            except Leave as leave:
                state.is_partial |= leave.kind is not SystemExit
            found = list(self._conclusions(alone is None))
        except Raises as raised:
            found = list(self._causes_of(raised.reason))
        except (TooLong, RecursionError):
            self.is_too_long, found = True, []
        self.proven += [Showing(one, tuple(state.assumptions), alone and _entry_point(alone)) for one in found]

    def _transcript(self) -> Transcript:
        self._judge.source.focus(self.files.values())
        return Transcript(self._judge.source, self.gradients, self.state.keepings)

    def _causes_of(self, reason: Proof | PassAction) -> Iterable[Diagnosis]:
        transcript = self._transcript()
        if isinstance(reason, PassAction):
            return self._judge.of_events(transcript.of_failure(reason), transcript)
        return self._judge.of_proofs([reason])

    def _conclusions(self, is_the_program: bool) -> Iterator[Diagnosis]:
        """The faults about which PyTorch says nothing."""
        state, book = self.state, self.gradients
        if not book.roots and not state.keepings:
            return
        is_default = not (self.options.chosen or state.is_partial)
        is_all = is_default and is_the_program and not state.assumptions
        is_all &= not any(made.loop.is_unfinished for one in book.passes for made in one.rounds)
        escaped, transcript = set(possible_ancestry(state.escapes)), self._transcript()
        proofs: list[Proof] = []
        if is_default:
            proofs += unused_retains(self.autograd.retaining, book.passes) if not state.assumptions else ()
            proofs += [*kept_graphs(state.keepings, escaped), *states_cut_short(book)]
        if is_all:
            proofs += [*without_slope(book, escaped), *rates_of_zero(book)]
        yield from self._judge.of_proofs(proofs)
        if book.passes:
            events = transcript.of_training(is_default, escaped if is_all else None, self.options.has_idle_arms)
            yield from self._judge.of_events(events, transcript)

    def _blind_call(self, scope: Namespace, node: ast.AST, *arguments: Value) -> Invocation:
        state = self.state
        state.scope, state.path, state.caller, state.scopes = scope, scope.path, None, ()
        for value in list(scope.names.values()):
            if type(value) is not Function and type(value) is not Class and is_live(value):
                self.doubt.forget(value)
        call = Invocation(node, list(arguments))
        call.is_open = True
        return call

    def _made_blind(self, cls: Class, call: Invocation) -> Value:
        """An instance from a constructor whose arguments are not known, or else an empty one."""
        with contextlib.suppress(Leave):
            if type(instance := self.instantiate(cls, call)) is Object:
                return instance
        empty = Object(cls, cls.kind, self.state.tick())
        empty.is_module = cls.is_module
        return empty

    def _train_blind(self, cls: Class, runner: Import, step: Function) -> None:
        name = ast.Name(cls.node.name, ast.Load(), lineno=cls.node.lineno, end_lineno=cls.node.lineno)
        name.col_offset, name.end_col_offset = (
            cls.node.col_offset,
            cls.node.col_offset + len(f"class {name.id}".encode()),
        )
        instance = self._made_blind(cls, self._blind_call(cls.scope.outer or self._main, name))
        if type(instance) is Object:
            instance.is_blind = instance.is_open = True
        self.call(self.resolve(runner), Invocation(name, [instance]))

    def _enter_blind(self, function: Function) -> None:
        """With nothing known about its arguments, or about what has been done with its object."""
        call, owner = self._blind_call(function.scope, function.node), function.owner
        if owner is not None and function.binding in ("", "property"):
            instance = (
                self._made_blind(owner, call)
                if getattr(function.node, "name", "") != "__init__"
                else Object(owner, "", 0)
            )
            if function.node in self.followed:
                return
            assert type(instance) is Object
            self._doubt_attributes(instance, function)
            call = call.with_arguments([instance])
        function.is_opaque, function.is_generator = False, False
        result = self.enter(function, call)
        self.doubt.forget(Items("tuple", (result, *call.arguments)), tensors=False)

    def _doubt_attributes(self, instance: Object, entry: Function) -> None:
        """Other methods may have run before this one, and have set attributes or reset the state."""
        assert instance.cls is not None
        instance.is_blind = instance.is_open = True
        methods = {
            name: one
            for cls in instance.cls.lineage[::-1]
            for name, one in cls.members.items()
            if type(one) is Function
        }
        reached = [entry]
        for method in reached:
            called = {last_name(node) for node in walk(method.node) if type(node) is ast.Call}
            reached += [methods[name] for name in called if name in methods and methods[name] not in reached]
        for method in methods.values():
            if method not in reached and method.node not in self.followed and not method.scope.is_a_model:
                for node in walk(method.node):
                    if type(node) is ast.Attribute and type(node.ctx) is ast.Store:
                        self.doubt.forget(instance.attributes.pop(node.attr, None))

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        path, names = self.state.path, self.state.scope.names
        for alias in statement.names:
            if isinstance(statement, ast.ImportFrom):
                name, wanted = (
                    alias.asname or alias.name,
                    Import(path, statement.module or "", statement.level, alias.name),
                )
            else:
                name = alias.asname or alias.name.partition(".")[0]
                wanted = Import(path, alias.name if alias.asname else name, 0, None)
            if name != "*":
                names[name] = wanted
                self._waiting.append(
                    wanted._replace(module=alias.name) if isinstance(statement, ast.Import) else wanted
                )
            elif type(module := self.resolve(wanted._replace(name=None))) is Namespace:
                names.update({key: value for key, value in module.names.items() if key[0] != "_"})

    def import_the_rest(self) -> None:
        while self._waiting:
            self.resolve(self._waiting.pop())

    def resolve(self, wanted: Import) -> Value:
        dotted = (
            f"{wanted.module}.{wanted.name}" if wanted.module and wanted.name else wanted.module or wanted.name or ""
        )
        if wanted.path == frameworks.HERE:
            return self._module(frameworks.source_of(wanted.module), True).names[wanted.name or ""]
        if not wanted.level and dotted.partition(".")[0] in LIBRARIES:
            return library(dotted)
        file = self._project.module(wanted.path, wanted.module, wanted.level)
        module = self._module(file) if file else None
        if module is not None and wanted.name is not None:
            value = module.names.pop(wanted.name, ABSENT)  # out of the way while it is resolved: imports form cycles
            if not isinstance(value, Absent):
                found = module.names[wanted.name] = self.resolve(value) if type(value) is Import else value
                return found
        if wanted.name is not None:
            file = self._project.module(wanted.path, dotted, wanted.level)
            module = self._module(file) if file else None
        if module is None and (package := self._project.bare_package(wanted.path, dotted, wanted.level)):
            return Namespace(package, {}, None, 0)
        return module or library(dotted if not wanted.level else f"project.{dotted}")

    def _note(self, file: SourceFile) -> None:
        self.lines[file.path] = file.lines
        if "yield" in file.text:
            self.yielding.add(file.path)

    def _module(self, file: SourceFile, is_a_model: bool = False) -> Namespace:
        if file.path in self._modules:
            return self._modules[file.path]
        state = self.state
        self._note(file)
        if not is_a_model:
            self.files[file.path] = file
        scope = self._modules[file.path] = Namespace(
            file.path, {"__name__": "imported", "__file__": file.path}, None, 0
        )
        scope.is_a_model = is_a_model
        at_the_top = {"scope": scope, "path": file.path, "caller": None, "rounds": (), "in_a_model": is_a_model}
        at_the_top |= {"trail": None, "recorded_since": 0, "guards": frozenset(), "repeats": True, "trying": 0}
        at_the_top |= {"grad": True, "inference": None, "is_importing": True}
        before, running = {field: getattr(state, field) for field in at_the_top}, self.pacing.running
        state.update(at_the_top)
        self.pacing.running = []
        try:
            with contextlib.suppress(Leave):
                self.execute(file.tree.body)
        finally:
            state.update(before)
            self.pacing.running = running
        return scope


def _entry_point(function: Function) -> EntryPoint:
    owner = function.owner.node.name if function.owner else ""
    return EntryPoint(function.scope.path, owner, getattr(function.node, "name", ""))
