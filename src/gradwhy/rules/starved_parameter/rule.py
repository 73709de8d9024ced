"""Parameters that an optimizer holds, and that never get a gradient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import line_of, plural, quoted
from gradwhy.queries.cuts import BlamedCut
from gradwhy.queries.idle_parameters import STARVED_UPDATES, looks_fixed
from gradwhy.queries.parameters import (
    ParameterNames,
    creation_of,
    grouped,
    leaf_name,
    making_of,
    making_statement,
    names_of,
    real_optimizer,
)
from gradwhy.queries.prospects import calls_in, may_be_reached_later
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.starved_parameter.distributed import Unreduced, describe_unreduced, unreduced
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, End, Event, Graph, Review
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need
from gradwhy.wording.cuts import describe_cut

Excuse = Literal["library", "not-yet"]
_ORDER = 1  # after the findings of the last steps


class Starved(Evidence):
    parameters: ParameterNames
    are_named: bool
    updates: int
    optimizer: Occurrence | None
    optimizer_name: str | None
    cause: Frame
    update: Occurrence | None = None  # stands in as the cause where they were made before the watching began
    cut: BlamedCut | None = None
    replaced_by: ParameterNames | None = None
    created: Occurrence | None = None  # they, or else what replaced them
    is_a_target: bool = False  # a loss compares a trained result with what they compute
    may_be_meant: bool = False  # the cut is a stop-gradient, and something speaks for it
    excuse: Excuse | None = None

    @property
    def not_learning(self) -> frozenset[int]:
        return self.parameters.serials

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.cut.allowed_changes if self.cut else AllowedChanges(adds_gradients=True)


class StarvedParameter(Rule[Starved | Unreduced]):
    name = "starved-parameter"
    needs = frozenset({Need.IDLE_PARAMETERS})
    explains = frozenset({"unreduced"})
    updates_needed, reports_early = STARVED_UPDATES, True
    figure = Figure((("cut", "pass", "no gradient gets back"), ("created", "optimizer", "never learns")))

    def __init__(self) -> None:
        self._reached: frozenset[Leaf] = frozenset()  # by the last pass, whose update is yet to come
        self._last: Graph | None = None  # that was traced

    def observe(self, event: Event, run: Queries) -> Observed[Starved | Unreduced]:
        if isinstance(event, Graph):
            self._reached, self._last = event.leaves, event if event.trace else self._last
        if isinstance(event, Crash) and event.skipped:
            yield unreduced(run.source, event, self._last)
        if not isinstance(event, End | Review):
            return
        source, idle = run.source, run.idle
        held = [leaf for optimizer in idle.optimizers for leaf in optimizer.leaves]
        trained = {leaf for leaf in held if leaf.got_gradient}
        for cut, leaves, stops, is_a_target, reroutes in idle.cut_off:
            may_be_meant = is_a_target or reroutes or (stops and any(looks_fixed(leaf, trained) for leaf in leaves))
            found = replace(_starved(leaves, cut.frame), cut=cut, is_a_target=is_a_target, may_be_meant=may_be_meant)
            # Where nothing at all gets a gradient, the end may show a severed loss instead.
            is_open = isinstance(event, Review) and (
                not self._reached.isdisjoint(leaves)
                or may_be_reached_later(source, cut.frame, idle.calls)
                or not any(leaf.got_gradient for leaf in held)
            )
            yield replace(found, standing="open") if is_open else found
        if idle.replaced:
            optimizer = real_optimizer(idle.replaced[0])
            cause = optimizer.site.frame if optimizer.site else making_statement(source, idle.replaced[0])
            sites = (leaf.site for leaf in sorted(idle.copies, key=leaf_name) if leaf.site and leaf.site.stack)
            created = next(map(Occurrence.at, sites), None)
            yield replace(_starved(idle.replaced, cause), replaced_by=names_of(idle.copies), created=created)
        if isinstance(event, End) and idle.never_used:
            yield from _never_used(source, idle.never_used, held, event.is_cut_short)

    def describe(self, evidence: Starved | Unreduced, source: Workspace) -> Finding:
        if isinstance(evidence, Unreduced):
            return describe_unreduced(self.name, evidence)
        if evidence.excuse:
            return Finding(self.name, "warning", _note(evidence, source), evidence.cause, evidence.parameters.common)
        parameters, copies = evidence.parameters, evidence.replaced_by
        message = f"{parameters.listing} never {parameters.get} a gradient"
        if evidence.cut is not None:
            finding = describe_cut(self.name, evidence.cut, source)
            finding.message = f"{message}, because the path is cut here"
        else:
            finding = Finding(self.name, "warning", message, evidence.cause)
            if copies is None:
                _tell_never_used(finding, evidence)
        finding.severity, finding.variable, finding.count = "warning", parameters.common, evidence.updates
        holds = f"holds {parameters.listing}" if evidence.are_named else "holds the unused ones"
        finding.labels += labelled(evidence.optimizer, "optimizer", holds)
        finding.labels += labelled(evidence.update, "update", "finds no gradient for some parameters that it holds")
        finding.evidence |= {"parameters": list(parameters.each), "optimizer": evidence.optimizer_name}
        if not evidence.is_static:
            finding.notes.insert(0, f"none of {evidence.updates:,} updates found a gradient there")
            finding.evidence["updates"] = evidence.updates
        if copies is not None:
            _tell_replaced(finding, copies, evidence.created)
        return finding


def _never_used(source: Workspace, leaves: Sequence[Leaf], held: list[Leaf], is_cut_short: bool) -> Iterator[Starved]:
    in_use = {leaf.site.stack for leaf in held if leaf.site and (leaf.got_gradient or not leaf.requires_grad)}

    def excuse(leaf: Leaf) -> Excuse | None:
        """One call of a library has made it beside others that are in use, or its layer may be yet to run."""
        if leaf.site and "framework" in leaf.site.via and leaf.site.stack in in_use:
            return "library"
        return "not-yet" if is_cut_short and not leaf.calls else None

    for group in grouped(leaves, lambda leaf: (making_statement(source, leaf), excuse(leaf))):
        found = replace(_starved(group, making_statement(source, group[0])), created=creation_of(source, group[0]))
        yield replace(found, excuse=why, standing="note") if (why := excuse(group[0])) else found


def _note(evidence: Starved, source: Workspace) -> str:
    parameters = evidence.parameters
    what = quoted(parameters.common, parameters.listing) if parameters.is_whole else parameters.listing
    updates = plural(evidence.updates, "update")
    if evidence.excuse == "library":
        return f"{what} got no gradient in {updates}: that is a part of a library's model which the loss does not use"
    name = (parameters.common or "").rpartition(".")[2]
    uses = [file.frame_of(call) for file, call in calls_in(source) if name and last_name(call) == name]
    idle = f"{line_of(uses[0], evidence.cause)} has not run" if len(uses) == 1 else "it may be used later"
    return f"{what} got no gradient in the first {updates}; {idle}"


def _starved(leaves: Sequence[Leaf], cause: Frame | None) -> Starved:
    optimizer = real_optimizer(leaves[0])
    update = Occurrence.at(optimizer.last_update.site) if cause is None and optimizer.last_update else None
    return Starved(
        names_of(leaves),
        bool(leaves[0].name),
        max(leaf.idle_updates for leaf in leaves),
        making_of(optimizer),
        optimizer.name,
        update.frame if update else cause or Frame("<unknown>", 0),
        update,
        order=_ORDER,
    )


def _tell_never_used(finding: Finding, evidence: Starved) -> None:
    finding.labels = labelled(evidence.created, "created", "made here, but no loss has a path to it")


def _tell_replaced(finding: Finding, copies: ParameterNames, created: Occurrence | None) -> None:
    finding.message = f"the optimizer holds parameters that the loss does not use, and not {copies.listing}"
    finding.variable = copies.common
    finding.labels += labelled(created, "created", "the ones in use are made here; they get gradients, but no update")
    finding.evidence["replaced_by"] = list(copies.each)


RULE = StarvedParameter
