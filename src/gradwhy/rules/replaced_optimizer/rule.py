"""An optimizer is made anew again and again for the same weights, or a scheduler is left on an old one."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, Revision, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import listed, number, plural
from gradwhy.queries.parameters import making_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.stacks import running_loops
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Orphaned, Replaced
from gradwhy.trace.recording import Need

_ENOUGH = 4  # optimizers in a row; fewer may be the stages of a training
_MANY, _BRIEF = 16, 10  # optimizers, and updates by each, that are no stages however the loop is written
_ADVANCES = 2


class Remade(Evidence):
    made: Occurrence
    update: Occurrence
    kind: str
    count: int
    longest: int
    state: tuple[str, ...]

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True)


class LeftBehind(Evidence):
    scheduler: Occurrence
    advanced: Occurrence
    made: Occurrence | None  # the new optimizer
    step: int
    advances: int
    rates: tuple[float, float]
    used: float

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True)


class ReplacedOptimizer(Rule[Remade | LeftBehind]):
    name = "replaced-optimizer"
    needs = frozenset({Need.SUCCESSIONS})
    updates_needed = _ENOUGH
    figure = Figure((("optimizer", "update", "starts afresh"), ("created", "optimizer", "does not know")))

    def __init__(self) -> None:
        self._reported: dict[Site, Remade] = {}

    def observe(self, event: Event, run: Queries) -> Observed[Remade | LeftBehind]:
        if isinstance(event, Replaced) and (site := event.optimizer.site) and event.count >= _ENOUGH:
            made, update, before = Occurrence.at(site), Occurrence.at(event.update), self._reported.get(site)
            now = Remade(made, update, event.optimizer.kind, event.count, event.longest, event.state)
            if before is None and event.count in (_ENOUGH, _MANY) and not _is_a_stage(event, made, run.source):
                self._reported[site] = now
                yield now
            elif before is not None and event.count >= 2 * before.count:
                self._reported[site] = now
                yield Revision(before, now)
        elif isinstance(event, Orphaned) and event.advances >= _ADVANCES:
            places = Occurrence.at(event.made), Occurrence.at(event.advanced), making_of(event.new)
            yield LeftBehind(*places, event.step, event.advances, event.rates, event.used)

    def describe(self, evidence: Remade | LeftBehind, source: Workspace) -> Finding:
        if isinstance(evidence, LeftBehind):
            return self._left_behind(evidence)
        message = f"`{evidence.kind}` is made anew again and again, and loses its state each time"
        finding = Finding(self.name, "warning", message, evidence.made.frame, count=evidence.count)
        lasts = "one update" if evidence.longest == 1 else f"at most {plural(evidence.longest, 'update')}"
        finding.labels = [
            evidence.made.label("optimizer", f"has made at least {evidence.count:,} for the same weights"),
            evidence.update.label("update", f"each is used for {lasts}"),
        ]
        finding.notes = [f"the weights go on, but each begins without {listed([f'`{key}`' for key in evidence.state])}"]
        if evidence.longest == 1 and "exp_avg_sq" in evidence.state:
            finding.notes.append(
                "a first update of Adam moves each weight by the full rate, however small its gradient"
            )
        finding.evidence = {"reason": "remade", "optimizers": evidence.count, "updates_each": evidence.longest}
        return finding

    def _left_behind(self, evidence: LeftBehind) -> Finding:
        message = "the scheduler sets the rate of an optimizer that is no longer used"
        finding = Finding(
            self.name, "warning", message, (evidence.made or evidence.scheduler).frame, count=evidence.advances
        )
        finding.labels = [
            *labelled(evidence.made, "optimizer", f"this one makes the updates from step {evidence.step:,} on"),
            evidence.scheduler.label("created", "belongs to the old one"),
            evidence.advanced.label("used", f"was advanced {plural(evidence.advances, 'time')} since"),
        ]
        first, last = map(number, evidence.rates)
        finding.notes = [f"the old rate went from {first} to {last}, while the updates used {number(evidence.used)}"]
        finding.evidence = {"reason": "scheduler", "rate": evidence.used, "scheduled": evidence.rates[1]}
        return finding


def _is_a_stage(event: Replaced, made: Occurrence, source: Workspace) -> bool:
    """Whether each optimizer gets a task of its own, or a whole training, and not one step or one epoch."""
    if event.longest == 1 or (event.count >= _MANY and event.longest <= _BRIEF):
        return False
    if "framework" in event.update.via:
        return True
    outer, inner = running_loops(source, made.stack), running_loops(source, event.update.stack)
    own = [loop for place in inner if place not in outer for loop in place[1:]]
    shared = [loop for place in outer if place in inner for loop in place[1:]]
    if len(own) != 1 or not shared:
        return bool(own) or not shared
    return (
        _range_of(own[0]) == 1
        or isinstance(own[0], ast.While)
        or not (_range_of(shared[-1]) or isinstance(shared[-1], ast.While))
    )


def _range_of(loop: object) -> int:
    """How many arguments the `range` of a `for` has, also inside a progress bar; 0 without one."""
    calls = (node for node in ast.walk(loop.iter) if isinstance(node, ast.Call)) if isinstance(loop, ast.For) else ()
    return next((len(call.args) for call in calls if last_name(call) in ("range", "trange")), 0)


RULE = ReplacedOptimizer
