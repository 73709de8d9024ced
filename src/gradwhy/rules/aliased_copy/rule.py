"""A copy of weights shares their memory, and so follows every update."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.words import in_step, plural, quoted
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.resolver import Origin, origins_at, origins_behind, stores_at
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.procedure import Aliased
from gradwhy.trace.recording import Need

_MOST_ORIGINS = 60
_USES = {  # the label, and what it costs
    "restore": ("loads the weights into themselves", "nothing is restored: the model keeps its latest weights"),
    "load": ("loads the latest weights", "those of that moment are gone"),
    "save": ("saves the latest weights", "those of that moment are gone"),
    "blend": ("blends each weight with itself", "nothing is averaged, and this line writes to the trained weights"),
    "copy": ("copies each weight onto itself", "the copy never differs from the trained weights"),
    "difference": ("subtracts each weight from itself", "the difference is always 0"),
    "rebound": ("", "from then on, every update changes both"),
    "shallow": ("", "`copy.copy` makes a new module around the same layers, with their modes and flags"),
}


class SharedCopy(Evidence):
    use: str
    used: Occurrence
    made: Occurrence | None
    parameters: ParameterNames
    updates: int | None

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, adds_gradients=True, may_show_last=True)


class AliasedCopy(Rule[SharedCopy]):
    name = "aliased-copy"
    needs = frozenset({Need.COPIES})
    figure = Figure((("stored", "used", "is the same memory"),))

    def __init__(self) -> None:
        self._seen: set[Site] = set()

    def observe(self, event: Event, run: Queries) -> Observed[SharedCopy]:
        if not isinstance(event, Aliased) or event.site in self._seen or not event.leaves:
            return
        self._seen.add(event.site)
        made = Occurrence.at(event.made, event.made_in) if event.made and event.made.stack else None
        if made is None and (frame := next(_spelled_copies(event, run.source), None)):
            made = Occurrence(frame)
        if "framework" not in (event.made or event.site).via:
            run.recording.find_names(event.leaves)
            yield SharedCopy(
                event.use, Occurrence.at(event.site, event.step), made, names_of(event.leaves), event.updates
            )

    def describe(self, evidence: SharedCopy, source: Workspace) -> Finding:
        made, used, (label, cost) = evidence.made, evidence.used, _USES[evidence.use]
        variable = (
            next((ast.unparse(store.variable) for store in stores_at(source, made.frame)), None) if made else None
        )
        name = quoted(variable and variable.removesuffix(".data"), "a copy of the weights")
        message = f"{name} shares its memory with the weights that are trained"
        finding = Finding(self.name, "error", message, (made or used).frame, variable)
        finding.labels = [made.label("stored", f"copies no values{in_step(made.step)}")] if made else []
        if label:
            finding.labels.append(used.label("used", label))
        since = f", through {plural(evidence.updates, 'update')}" if evidence.updates else ""
        finding.notes = [f"it has followed {evidence.parameters.listing}{since}", cost]
        finding.evidence = {
            "use": evidence.use,
            "parameters": list(evidence.parameters.each),
            "updates": evidence.updates,
        }
        return finding


def _spelled_copies(event: Aliased, source: Workspace) -> Iterator[Frame]:
    """The assignments behind a use that look as if they copied. No call was seen there, or it was not traced."""
    starts = origins_at(source, event.site.stack)
    origins = [one for one in origins_behind(starts, _MOST_ORIGINS) if _is_assigned(one, event.site)]
    counts = Counter(last_name(one.node) for one in origins)
    for file, node, *_ in origins:
        parts = {last_name(part) for part in ast.walk(node)}
        if not event.is_same_object and parts & {"state_dict", "detach", "data"} and not parts & {"clone", "deepcopy"}:
            yield file.frame_of(node)
        elif event.is_same_object and isinstance(node, ast.Call) and last_name(node) == "copy":
            yield file.frame_of(node)
    if event.is_same_object:  # of two names that are given one value, the second is the copy
        plain = [one for one in origins if isinstance(one.node, ast.Name | ast.Attribute)]
        plain.sort(key=lambda one: (counts[last_name(one.node)], one.node.lineno), reverse=True)
        yield from (one.file.frame_of(one.node) for one in plain)


def _is_assigned(origin: Origin, site: Site) -> bool:
    parent = origin.file.parents.get(origin.node)
    return isinstance(parent, ast.Assign | ast.AnnAssign) and (origin.file.path, parent.lineno) != site.frame[:2]


RULE = AliasedCopy
