"""A tensor that is computed once, and whose graph every step goes through."""

from __future__ import annotations

import ast

from gradwhy.analysis import graphs
from gradwhy.analysis.crossing import Consequence, Kind
from gradwhy.analysis.parameters import ParameterNames, names_of
from gradwhy.analysis.reuse import Reuse, position_of, reuse_of
from gradwhy.analysis.run import Analyses
from gradwhy.analysis.wording.reruns import as_rerun, first_run
from gradwhy.analysis.wording.reuse import origin_labels, retain_note, with_the_passes
from gradwhy.model.events import Event
from gradwhy.model.evidence import Aftermath, Evidence, Figure, labelled
from gradwhy.model.findings import Finding, Help, Severity
from gradwhy.model.inspections import Need
from gradwhy.model.words import in_step, quoted
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.stale_precompute import wording
from gradwhy.source.resolver import Store, store_at
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace


class Precomputed(Evidence):
    reuse: Reuse
    trained: ParameterNames  # those under it that the program updates
    parameters: ParameterNames  # all the `Parameter`s under it
    first_run: str | None  # the cell that freed the graph, if the fault is to have run it again

    @property
    def subject(self) -> str | None:
        return self.reuse.subject


class StalePrecompute(Rule[Precomputed]):
    name = wording.NAME
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten"})
    supersedes = frozenset({"held-graph"})  # a later pass has entered what looked like a leak
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure(across_steps=True, made_beforehand=True)

    def observe(self, event: Event, run: Analyses) -> Observed[Precomputed]:
        for crossing in run.crossings_of(Kind.MADE_ONCE):
            reuse, leaves = reuse_of(run.source, crossing), graphs.leaves_below(crossing.others)
            yield Precomputed(
                reuse,
                names_of([leaf for leaf in leaves if leaf.optimizers or leaf.last_write]),
                names_of([leaf for leaf in leaves if leaf.is_parameter]),
                first_run(run.source, reuse.freed, reuse.needed),
                **position_of(crossing, run.crossings),
            )

    def describe(self, evidence: Precomputed, source: Workspace) -> Finding:
        reuse, name = evidence.reuse, quoted(evidence.reuse.variable)
        only_wasteful = reuse.consequence is Consequence.RETAINED and not evidence.trained.each
        severity: Severity = "warning" if only_wasteful else "error"
        finding = Finding(self.name, severity, wording.message(name), reuse.cause, reuse.variable)
        again = " here" if reuse.made_step == reuse.needed.step else in_step(reuse.needed.step)
        finding.labels = origin_labels(reuse, "computed here, once") + labelled(
            reuse.used, "used", f"used again{again}"
        )
        why, finding.helps = _advice(evidence, name, _detached(reuse, store_at(source, reuse.store)))
        finding.notes = [
            retain_note(reuse, "it would keep the old values, and go through their graph in every step for nothing"),
            why,
        ]
        finding.evidence["source_is_trained"] = bool(evidence.trained.each)
        return as_rerun(with_the_passes(finding, reuse), evidence.first_run, reuse.made, reuse.needed)


def _advice(evidence: Precomputed, name: str, detached: str) -> tuple[str, list[Help]]:
    """A note on what the tensor depends on, and the help that follows from it."""
    if evidence.trained.each:
        return f"it depends on {evidence.trained.listing}, which the program trains", [wording.recompute(name)]
    if evidence.parameters.each:
        learn = Help("if those parameters should learn, give them to the optimizer and compute it inside the loop")
        note = f"it depends on {evidence.parameters.listing}, which no optimizer holds"
        return note, [wording.freeze(name, detached), learn]
    code, effect = detached and f"{detached}.requires_grad_()", "its values stay the same, and gradients will end in it"
    note = "it is the result of an operation on a tensor that requires a gradient, and so not a leaf"
    return note, [Help(f"make {name} itself the leaf", code, effect)]


def _detached(reuse: Reuse, store: Store | None) -> str:
    """The assignment with `.detach()` on its value, where that is one tensor."""
    if store is None or store.fills or not (reuse.holder and reuse.holder.structure == "tensor"):
        return ""
    if not isinstance(store.value, ast.Call | ast.BinOp):
        return ""
    value = brief(store.value, 200) if isinstance(store.value, ast.Call) else f"({brief(store.value, 200)})"
    return f"{ast.unparse(store.target)} = {value}.detach()"


RULE = StalePrecompute
