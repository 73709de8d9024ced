"""The output that predicts a later element of a sequence depends on that element."""

from __future__ import annotations

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.words import line_of, number, plural
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.probes import Leaked
from gradwhy.trace.recording import Need
from gradwhy.wording.operations import actor_of, is_attention, occurrence_of

_FLAWS = {
    "added": "its mask is added to the scores, and hides nothing",
    "open": "its mask does not keep that element out",
    "unused": "the masked scores are not used",
}


class Leak(Evidence):
    made: Occurrence  # the call that looks ahead, or that applies its mask
    leaked: Leaked

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, test="future")


class FutureLeak(Rule[Leak]):
    name = "future-leak"
    needs = frozenset({Need.FUTURE})
    figure = Figure((("made", "used", "carries the target"),))

    def observe(self, event: Event, run: Queries) -> Observed[Leak]:
        if isinstance(event, Leaked) and event.operation.site.stack:
            yield Leak(occurrence_of(event.mask.used if event.mask else event.operation, run.source), event)

    def describe(self, evidence: Leak, source: Workspace) -> Finding:
        leaked, cause = evidence.leaked, evidence.made.frame
        operation, mask, target = leaked.operation, leaked.mask, f"t+{leaked.shift}"
        actor = actor_of(operation, source)
        if mask is not None and not is_attention(operation) and "matmul" in operation.name:
            actor = "attention"
        message = f"the output that predicts element {target} sees it, through {actor}"
        finding = Finding(self.name, "error", message + (f": {_FLAWS[mask.flaw]}" if mask else ""), cause)
        reach = f"from here on, outputs see up to {plural(leaked.ahead, 'position')} ahead"
        label, made = f"{reach}{', and no mask hides them' * is_attention(operation)}", "the mask is made here"
        if mask is not None:
            label = f"{reach} in spite of the mask"
            if mask.flaw == "unused":
                label = "this gives a new tensor, which is dropped"
            elif mask.flaw == "added":
                made += f", with numbers of at most {number(mask.largest)}"
        finding.labels = [evidence.made.label("made", label)]
        others = [
            (mask and mask.made, "source", made),
            (operation.layer if mask is None else None, "source", "the layer is made here"),
            (leaked.loss, "used", f"holds the output at t against element {target} of the input"),
        ]
        for site, role, text in others:
            if site is not None and site.stack and site.frame[:2] != cause[:2]:
                finding.labels.append(Occurrence.at(site).label(role, text))
        finding.notes = [
            f"in a replay, altering only that element moved the output, at {leaked.leaking} of the"
            f" {plural(leaked.tested, 'position')} tested in a sequence of {leaked.length}",
            "the model can draw on its target, so a falling loss does not show that it predicts",
        ]
        if operation.site.library is not None and "framework" in operation.site.via:
            finding.notes.append(f"the call is at {line_of(operation.site.library, cause)}")
        finding.dependence = leaked.dependence
        finding.evidence = {"shift": leaked.shift, "ahead": leaked.ahead, "mask": mask.flaw if mask else None}
        return finding


RULE = FutureLeak
