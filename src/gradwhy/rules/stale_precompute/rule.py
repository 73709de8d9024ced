"""A tensor that is computed once, and whose graph every step goes through."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, labelled
from gradwhy.model.findings import Finding, Severity
from gradwhy.model.words import in_step, quoted
from gradwhy.queries import graphs
from gradwhy.queries.crossing import Consequence, Kind
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.reuse import Reuse, position_of, reuse_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.stale_precompute.casts import CachedCast, cached_casts, finding_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event, Graph
from gradwhy.trace.recording import Need
from gradwhy.wording.reruns import as_rerun, first_run
from gradwhy.wording.reuse import origin_labels, retain_note, with_the_passes


class Precomputed(Evidence):
    reuse: Reuse
    trained: ParameterNames  # those under it that the program updates
    parameters: ParameterNames  # all the `Parameter`s under it
    first_run: str | None  # the cell that freed the graph, if the fault is to have run it again

    @property
    def subject(self) -> str | None:
        return self.reuse.subject

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(self.reuse.needed.stack, may_be_constant=self.reuse.role.is_compared)


class StalePrecompute(Rule[Precomputed | CachedCast]):
    name = "stale-precompute"
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten"})
    supersedes = frozenset({"held-graph"})  # a later pass has entered what looked like a leak
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure(across_steps=True, made_beforehand=True)

    def __init__(self) -> None:
        self._has_casts = False

    def observe(self, event: Event, run: Queries) -> Observed[Precomputed | CachedCast]:
        if isinstance(event, Graph) and not self._has_casts and (cached := cached_casts(event, run)):
            self._has_casts = True
            yield cached
        for crossing in run.crossings_of(Kind.MADE_ONCE):
            reuse, leaves = reuse_of(run.source, crossing), graphs.leaves_below(crossing.others)
            yield Precomputed(
                reuse,
                names_of([leaf for leaf in leaves if leaf.optimizers or leaf.last_write]),
                names_of([leaf for leaf in leaves if leaf.is_parameter]),
                first_run(run.source, reuse.freed, reuse.needed),
                **position_of(crossing, run.crossings),
            )

    def describe(self, evidence: Precomputed | CachedCast, source: Workspace) -> Finding:
        if isinstance(evidence, CachedCast):
            return finding_of(self.name, evidence)
        reuse, name = evidence.reuse, quoted(evidence.reuse.variable)
        only_wasteful = reuse.consequence is Consequence.RETAINED and not evidence.trained.each
        severity: Severity = "warning" if only_wasteful else "error"
        finding = Finding(self.name, severity, _message(name), reuse.cause, reuse.variable)
        again = " here" if reuse.made_step == reuse.needed.step else in_step(reuse.needed.step)
        again = " in every step" if evidence.is_static else again
        finding.labels = origin_labels(reuse, "computed here, once") + labelled(
            reuse.used, "used", f"used again{again}"
        )
        if reuse.holder and reuse.holder.library:
            _tell_of_the_library(finding, reuse.holder.library)
        finding.notes = [
            retain_note(reuse, "it would keep the old values, and go through their graph in every step for nothing"),
            _what_it_depends_on(evidence),
        ]
        finding.evidence["source_is_trained"] = bool(evidence.trained.each)
        return as_rerun(with_the_passes(finding, reuse), evidence.first_run, reuse.made, reuse.needed)


def _tell_of_the_library(finding: Finding, library: str) -> None:
    finding.message = _message(f"a tensor that `{library}` has cached")
    kept = "the cache lasts for this whole block"
    finding.labels = [replace(one, text=kept) if one.role == "source" else one for one in finding.labels]


def _what_it_depends_on(evidence: Precomputed) -> str:
    if evidence.trained.each:
        return f"it depends on {evidence.trained.listing}, which the program trains"
    if evidence.parameters.each:
        return f"it depends on {evidence.parameters.listing}, which no optimizer holds"
    return "it is the result of an operation on a tensor that requires a gradient, and so not a leaf"


def _message(name: str) -> str:
    return f"{name} is computed once, but every backward pass goes through its graph"


RULE = StalePrecompute
