"""What a rule is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from gradwhy.model.evidence import Aftermath, Evidence, Figure, Revision
from gradwhy.model.findings import Finding
from gradwhy.queries.run import Queries
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import CrashKind, Event
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.model.proofs import Proof
    from gradwhy.model.repairs import Candidate

E = TypeVar("E", bound=Evidence)
Observed = Iterable[E | Revision]


class Rule(ABC, Generic[E]):
    """One object a run. `rule.py` in the rule's folder names its class `RULE`."""

    name: ClassVar[str]
    needs: ClassVar[frozenset[Need]] = frozenset()
    explains: ClassVar[frozenset[CrashKind]] = frozenset()  # the crashes that it is shown
    supersedes: ClassVar[frozenset[str]] = frozenset()  # the rules whose finding on the same line has the same cause
    aftermath: ClassVar[frozenset[Aftermath]] = frozenset()
    figure: ClassVar[Figure] = Figure()
    updates_needed: ClassVar[int] = 2  # a shorter run cannot show that the fault is absent
    reports_early: ClassVar[bool] = False  # it is shown each `Review`
    is_undecided = False  # after a `Graph`: more inspected steps would settle a suspicion

    @abstractmethod
    def observe(self, event: Event, run: Queries) -> Observed[E]:
        """The evidence that this event has made certain."""

    def proved(self, proof: Proof, source: Workspace) -> Iterator[E]:
        """The same evidence from what `check` has shown, as far as the source can show it."""
        return iter(())

    @abstractmethod
    def describe(self, evidence: E, source: Workspace) -> Finding: ...

    def repairs(self, evidence: E, source: Workspace) -> Iterable[Candidate]:
        """The edits that may end the fault, likeliest first, and words for each idea. Only a trial tells if one does.

        They come from `candidates` in the folder's `repairs.py`, which a healthy run has no need to import.
        """
        module = import_module("..repairs", type(self).__module__)
        candidates: Iterable[Candidate] = module.candidates(evidence, source)
        return candidates

    def candidates(self, evidence: E, source: Workspace, failed: Callable[[Exception], None]) -> list[Candidate]:
        """All of `repairs` that can be had. Each exception on the way goes to `failed`, and costs only its own idea."""
        found: list[Candidate] = []
        remaining: Iterator[Candidate] | None = None
        while True:
            try:
                remaining = remaining or iter(self.repairs(evidence, source))
                for candidate in remaining:
                    found.append(candidate)
                return found
            except Exception as error:
                failed(error)
                if remaining is None:
                    return found
