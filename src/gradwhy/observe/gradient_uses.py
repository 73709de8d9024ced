"""Tell why a line reads `.grad`, by what the traced calls then do with the gradient."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from itertools import dropwhile, islice
from types import FrameType
from typing import NamedTuple, get_args

from gradwhy.operations import Gives, giving
from gradwhy.queries.calls import size_of
from gradwhy.trace.calls import Call, Value
from gradwhy.trace.leaves import Leaf, Purpose
from gradwhy.trace.places import Site

_ALIASES = giving(Gives.DETACHED, Gives.VIEW) | {"__getitem__"}
_MOST_SOURCES = 50_000


class _Source(NamedTuple):
    read: Site
    is_alias: bool  # a write to it changes the gradient
    leaf: Leaf | None


class GradientUses:
    def __init__(self) -> None:
        self.sources: dict[Value, _Source] = {}  # gradients, and what is computed from them alone
        self._kept: set[Value] = set()  # those of them that no call has used
        self._purposes: dict[Site, Purpose] = {}
        self._tests: dict[Site, bool] = {}

    def note_line(self, site: Site, frame: FrameType) -> None:
        """A comparison with None calls nothing, but the instructions that follow the read show it."""
        if site not in self._tests:
            rest = dropwhile(lambda step: step.offset <= frame.f_lasti, dis.get_instructions(frame.f_code))
            steps = list(islice((step for step in rest if step.opname != "EXTENDED_ARG"), 2))
            compares = [step.opname for step in steps] in (["LOAD_CONST", "IS_OP"], ["LOAD_CONST", "COMPARE_OP"])
            self._tests[site] = compares or any(step.opname.endswith("_NONE") for step in steps[:1])

    def note_read(self, gradient: Value, site: Site, leaf: Leaf | None) -> None:
        if site.library is None and not self._tests.get(site):
            self._follow(gradient, _Source(site, True, leaf))

    def owner_of(self, value: Value) -> Leaf | None:
        """The leaf whose gradient this is."""
        source = self.sources.get(value)
        return source.leaf if source and source.is_alias else None

    def _follow(self, value: Value, source: _Source) -> None:
        if len(self.sources) < _MOST_SOURCES:
            self.sources[value] = source
            if source.is_alias or size_of(value) > 1:  # the norm of a single number looks like a copy
                self._kept.add(value)

    def note_call(self, call: Call, written: Sequence[Value], made: Sequence[Value]) -> None:
        for value in call.inputs if written or made else ():
            if (source := self.sources.get(value)) is None:
                continue
            self._kept.discard(value)
            if purpose := self._purpose_in(call, value, source, written, made):
                self._note(source.read, purpose)
            else:
                for result in made:
                    self._follow(result, source._replace(is_alias=source.is_alias and call.name in _ALIASES))

    def _purpose_in(
        self, call: Call, value: Value, source: _Source, written: Sequence[Value], made: Sequence[Value]
    ) -> Purpose | None:
        """None where it depends on what becomes of the results."""
        if value in written and source.is_alias:
            return "clear" if call.name in ("zero_", "_foreach_zero_") else "change"
        if "print" in call.site.via:
            return "log"
        if written or any(size_of(other) > 1 and other not in self.sources for other in call.inputs):
            return "use"
        if made[0].shape is None:  # a library that takes all the values out of torch shows them, as a histogram
            return "log" if size_of(value) == 1 or call.site.library else "use"
        is_summary = size_of(made[0]) < size_of(value) and call.name not in _ALIASES
        return "log" if is_summary or made[0].dtype == "bool" else None

    def _note(self, site: Site, purpose: Purpose) -> None:
        self._purposes[site] = min(purpose, self._purposes.get(site, purpose), key=get_args(Purpose).index)

    def settle(self) -> None:
        """A gradient that the program has only kept or copied may be used at any time."""
        for value in self._kept.copy():
            self._note(self.sources[value].read, "use")
        self.sources, self._kept = {}, set()

    def purpose_at(self, site: Site) -> Purpose:
        """A library's read counts as a use, and so does one that was never traced."""
        return "test" if self._tests.get(site) else self._purposes.get(site, "use")
