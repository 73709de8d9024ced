"""A call that retains its graph, judged once that graph has died or been entered again."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, Revision
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Proof, RetainUnused
from gradwhy.model.words import megabytes
from gradwhy.queries.proven import occurrence_at
from gradwhy.queries.reuse import occurrence_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Gap, Graph
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Site, Stack
from gradwhy.trace.recording import Need
from gradwhy.wording.memory import as_megabytes, caller_of

_MOST_CALLS = 256
_NEEDLESS = 3  # calls of one line


class Retains(Evidence):
    """The inspected calls of one line."""

    call: Occurrence
    needless: int = 0
    needed: int = 0
    nodes: int = 0
    calls_seen: frozenset[Stack] = frozenset()  # of all backward calls
    size: int = 0  # the bytes that one of their graphs has saved

    @property
    def variety(self) -> object:
        return bool(self.needed), self.calls_seen

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(keeps_learning=True)


class NeedlessRetain(Rule[Retains]):
    name = "needless-retain"
    needs = frozenset({Need.LIFETIMES})
    aftermath = frozenset({Aftermath.LEFT_BY_GOOD_EDITS})
    updates_needed = _NEEDLESS
    figure = Figure((("retained", "loss", "kept for nothing"),))

    def __init__(self) -> None:
        self._undecided: dict[Pass, int] = {}  # with the size of its graph
        self._bytes: dict[Site, int] = {}
        self._calls: frozenset[Stack] = frozenset()
        self._lines: dict[tuple[str, int], Retains] = {}

    def observe(self, event: Event, run: Queries) -> Observed[Retains]:
        if isinstance(event, Gap):
            self._undecided.clear()
        elif isinstance(event, End) and event.completed:
            yield from self._judge(list(self._undecided), frozenset())
        elif isinstance(event, Graph):
            self._calls |= {event.backward.site.stack} if len(self._calls) < _MOST_CALLS else set()
            alive = set(run.recording.live_passes()) - event.reentered if self._undecided else set()
            yield from self._judge([backward for backward in self._undecided if backward not in alive], event.reentered)
            now = event.backward
            if now.retains and not now.creates_graph and _asks_for_it(run.source, now.site):
                self._undecided[now] = event.size
                if now.site not in self._bytes:
                    self._bytes[now.site] = run.recording.saved_bytes(event.nodes)
            is_piling = len(self._undecided) > _NEEDLESS  # only their death, or the end, tells that none was needed
            self.is_undecided = is_piling or any(0 < calls.needless < _NEEDLESS for calls in self._lines.values())

    def _judge(self, passes: list[Pass], reentered: frozenset[Pass]) -> Iterator[Retains | Revision]:
        reported = {line: calls for line, calls in self._lines.items() if calls.needless >= _NEEDLESS}
        for backward in passes:
            line, needed = backward.site.frame[:2], backward in reentered
            before = self._lines.get(line) or Retains(occurrence_of(backward))
            call = before.call if before.needless >= _NEEDLESS else occurrence_of(backward)
            self._lines[line] = Retains(
                call,
                before.needless + (not needed),
                before.needed + needed,
                self._undecided.pop(backward),
                self._calls,
                self._bytes[backward.site],
            )
        for line in dict.fromkeys(backward.site.frame[:2] for backward in passes):
            if self._lines[line].needless >= _NEEDLESS:
                yield Revision(reported[line], self._lines[line]) if line in reported else self._lines[line]

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Retains]:
        if isinstance(proof, RetainUnused):
            calls = frozenset(occurrence_at(source, call).stack for call in proof.calls)
            yield Retains(occurrence_at(source, proof.now), calls_seen=calls)

    def describe(self, evidence: Retains, source: Workspace) -> Finding:
        finding, total = _needless(self.name, evidence.call), evidence.needless + evidence.needed
        finding.labels += caller_of(source, evidence.call, "retained")
        if evidence.is_static:
            return finding
        finding.count = evidence.needless
        finding.notes = [f"{evidence.needless} of {total} inspected calls kept a graph that was then dropped unused"]
        if evidence.size:
            finding.notes.append(
                f"each holds {megabytes(evidence.size)} of saved tensors for as long as its loss lives"
            )
        finding.evidence = {
            "megabytes": as_megabytes(evidence.size),
            "needless_calls": evidence.needless,
            "needed_calls": evidence.needed,
            "nodes": evidence.nodes,
        }
        return finding


def _asks_for_it(source: Workspace, site: Site) -> bool:
    """Whether the user's own line retains. Library functions such as `jacobian` do so for reasons of their own."""
    if not site.via.isdisjoint(("tensor", "autograd")):
        return True
    statement = source.statement_at(site.frame) if site.stack else None  # it may hand the flag to a framework
    return statement is not None and any(getattr(part, "arg", None) == "retain_graph" for part in ast.walk(statement))


def _needless(rule: str, call: Occurrence) -> Finding:
    finding = Finding(rule, "warning", "`retain_graph=True` keeps a graph that nothing goes through again", call.frame)
    finding.labels = [call.label("retained", "keeps the saved tensors of this graph")]
    return finding


RULE = NeedlessRetain
