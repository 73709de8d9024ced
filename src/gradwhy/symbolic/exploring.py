"""Follow a program with the defaults of its options, and then with each other value that takes another branch."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from gradwhy.model.proofs import EntryPoint, PassReached, Point
from gradwhy.source.files import SourceFile
from gradwhy.symbolic.interpreter import Interpreter, Judge, Showing
from gradwhy.symbolic.options import Options, Setting, in_words
from gradwhy.symbolic.project import Project
from gradwhy.symbolic.values import Constant, Option

_MOST_RUNS = 16
_MOST_WORK = 20_000  # statements and calls, for all settings but the default


@dataclass
class Followed:
    found: list[Showing] = field(default_factory=list)  # with conditions in words, as in "with `--gated`"
    entered: set[EntryPoint] = field(default_factory=set)  # in the modules that it imports
    reaches: list[PassReached] = field(default_factory=list)
    handovers: dict[Point, Point] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)  # the options that have branches which were not followed
    is_too_long: bool = False
    files: dict[str, SourceFile] = field(default_factory=dict)  # the program's own, as far as they were read

    def absorb(self, interpreter: Interpreter) -> None:
        chosen = [in_words(*setting) for setting in interpreter.options.chosen.items()]
        for found, assumed, alone in interpreter.proven:
            self.found.append(Showing(found, (*chosen, *(f"where {one}" for one in assumed[:3])), alone))
        self.entered |= interpreter.entered_elsewhere()
        self.reaches += interpreter.autograd.reaches
        self.handovers |= interpreter.state.handovers
        self.files |= interpreter.files
        self.is_too_long |= interpreter.is_too_long


def follow(parts: Sequence[SourceFile], project: Project, judge: Judge, followed: Followed) -> None:
    """Add to `followed` what a file, or the cells of a notebook, can be shown to do."""
    make = partial(Interpreter, project, judge=judge)
    default = make(Options({}))
    default.follow(parts)
    others = _Others(parts, make, default, followed)
    others.explore()
    default.follow_the_rest(others.entered)
    followed.absorb(default)
    default.dismantle()
    followed.found.sort(key=lambda shown: bool(shown.conditions))  # a fault that needs no setting is told without one
    followed.untried += dict.fromkeys(option.name for batch in others.pending for option, _ in batch)


class _Others:
    """Several options are changed in one run. Only if that shows a fault, or misses something, are they parted."""

    def __init__(
        self,
        parts: Sequence[SourceFile],
        make: Callable[[Options], Interpreter],
        default: Interpreter,
        followed: Followed,
    ) -> None:
        self._parts, self._make = parts, make
        self._base: dict[Option, Constant] = {}  # without which the program does not train
        self._passes, self._faults = _passes_of(default), _faults_of(default)
        self._known: set[Setting] = set()
        self.pending: list[list[Setting]] = []
        self.followed = followed
        self.entered: set[ast.AST] = set()
        self._add(default, None)

    def _add(self, run: Interpreter, names: set[str] | None) -> None:
        options = run.options
        for setting, diverts in options.others.items():
            name = setting[0].name
            if setting in self._known or name in options.variables or (names is not None and name not in names):
                continue
            self._known.add(setting)
            is_alone = diverts or not self._passes
            joinable = (
                one
                for one in self.pending
                if all(name != other.name and not options.others.get((other, value), True) for other, value in one)
            )
            batch = None if is_alone else next(joinable, None)
            if batch is None:
                self.pending.append([setting])
            else:
                batch.append(setting)

    def explore(self) -> None:
        work = 0
        for _ in range(_MOST_RUNS):
            if not self.pending or work > _MOST_WORK:
                return
            batch = self.pending.pop(0)
            run = self._make(Options({**self._base, **dict(batch)}))
            run.follow(self._parts)
            work += run.state.done
            self._judge(batch, run)
            run.dismantle()

    def _judge(self, batch: list[Setting], run: Interpreter) -> None:
        names, passes = {option.name for option, _ in batch}, _passes_of(run)
        if len(batch) > 1:
            if _faults_of(run) - self._faults or not passes:
                self.pending[:0] = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                return
            unmet = [setting for setting in batch if setting[0].name not in run.options.met]
            self.pending += [unmet] if 0 < len(unmet) < len(batch) else [[setting] for setting in unmet]
            run.proven.clear()  # the default has shown the same
        self.followed.absorb(run)
        self.entered |= run.followed
        self._faults |= _faults_of(run)
        starts_training = bool(passes) and not self._passes
        if starts_training:
            self._base, self._passes = dict(batch), passes
        self._add(run, None if starts_training else names)


def _passes_of(run: Interpreter) -> set[ast.AST]:
    return {reach.call.node for reach in run.autograd.reaches}


def _faults_of(run: Interpreter) -> set[object]:
    return {shown.found.finding.key for shown in run.proven}
