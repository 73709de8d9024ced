"""An optimizer steps with real gradients, and the weights do not change."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Proof, RateZero
from gradwhy.model.words import amounts, number, plural
from gradwhy.queries.parameters import ParameterNames, making_of, names_of, real_optimizer
from gradwhy.queries.proven import maybe_at, names_from, occurrence_at
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.trace.stalls import Stall

_ENOUGH = 20  # updates
_CLEARLY = 100  # times the spacing of its values, that a plain step would move a weight
_FEW = 0.25  # of the weights
_HALF_PRECISION = ("float16", "bfloat16")


class Standstill(Evidence):
    reason: Literal["never-advanced", "zero", "loaded", "decayed", "rounding", "mostly-rounding", "lost"]
    cause: Occurrence
    update: Occurrence
    optimizer: Occurrence | None
    scheduler: Occurrence | None
    parameters: ParameterNames
    is_partial: bool  # other weights of the optimizer do change
    updates: int
    all_updates: int
    rate: float
    peak: float
    scheduler_steps: int | None
    precision: str
    spacing: float
    changed: tuple[int, int] = (0, 0)  # values, and of how many

    @property
    def not_learning(self) -> frozenset[int]:
        return frozenset() if self.reason == "mostly-rounding" else self.parameters.serials

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True, changes_values=self.reason.endswith("rounding"))


class StalledUpdate(Rule[Standstill]):
    name = "stalled-update"
    needs = frozenset({Need.STALLS})
    updates_needed = _ENOUGH
    figure = Figure((("created", "update", "sets the rate"), ("optimizer", "update", "sets the rate")))

    def __init__(self) -> None:
        self._calls: set[Frame] = set()  # of backward
        self._names_in = 5  # the next step in which to name weights; by the end the program may have dropped them

    def observe(self, event: Event, run: Queries) -> Observed[Standstill]:
        if isinstance(event, Graph):
            self._calls.add(event.backward.site.frame)
            if event.backward.step >= self._names_in:
                self._names_in = event.backward.step + _ENOUGH
                run.recording.find_names(
                    [
                        leaf
                        for stall in (*run.recording.stalls(), *run.recording.coarse_weights())
                        for leaf in stall.spacings
                    ]
                )
        elif isinstance(event, End):
            stalls = run.recording.stalls()
            stalled = {stall.optimizer for stall in stalls if stall.reason == "rate"}
            optimizers = run.recording.optimizers()
            others_learn = any(leaf.changed for one in optimizers if one not in stalled for leaf in one.leaves)
            for stall in stalls:
                leaves = _stuck(stall, others_learn)
                if leaves and stall.updates + 1 >= max(_ENOUGH, stall.optimizer.updates / 2):
                    run.recording.find_names(leaves)
                    yield self._evidence(stall, leaves)
                elif stall.reason == "rounding" and stall.updates + 1 >= max(_ENOUGH, stall.optimizer.updates / 2):
                    if leaves := _lost(stall):
                        run.recording.find_names(leaves)
                        yield replace(self._evidence(stall, leaves), reason="lost")
            for coarse in run.recording.coarse_weights():
                if _loses_most(coarse) and not any(
                    stall.optimizer is coarse.optimizer and _stuck(stall, others_learn) for stall in stalls
                ):
                    leaves = list(coarse.spacings)
                    changed = sum(leaf.changed for leaf in leaves), sum(leaf.elements for leaf in leaves)
                    yield replace(self._evidence(coarse, leaves), reason="mostly-rounding", changed=changed)

    def _evidence(self, stall: Stall, leaves: list[Leaf]) -> Standstill:
        reason: Literal["never-advanced", "zero", "decayed", "rounding"] = "rounding"
        scheduler = stall.scheduler if stall.reason == "rate" else None
        if stall.reason == "rate":
            reason = "decayed" if stall.peak else "never-advanced" if _was_never_advanced(stall) else "zero"
        update, optimizer = Occurrence.at(stall.since.site, stall.since.step), making_of(real_optimizer(leaves[0]))
        scheduled = Occurrence.at(scheduler.site) if scheduler and scheduler.site.stack else None
        is_hidden = update.frame in self._calls  # a framework runs both the pass and the update
        loaded = Occurrence.at(stall.loaded_at) if stall.loaded_at and stall.loaded_at.stack else None
        return Standstill(
            "loaded" if loaded else reason,
            loaded or scheduled or (optimizer if is_hidden else None) or update,
            update,
            optimizer,
            scheduled,
            names_of(leaves),
            any(leaf.changed for leaf in stall.optimizer.leaves) and stall.reason == "rounding",
            stall.updates,
            stall.optimizer.updates,
            stall.rate,
            stall.peak,
            scheduler.steps if scheduler else None,
            leaves[0].precision,
            max(stall.spacings[leaf] for leaf in leaves),
        )

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Standstill]:
        if isinstance(proof, RateZero):
            optimizer, scheduler = occurrence_at(source, proof.optimizer), maybe_at(source, proof.scheduler)
            yield Standstill(
                "never-advanced" if scheduler else "zero",
                scheduler or optimizer,
                occurrence_at(source, proof.update),
                optimizer,
                scheduler,
                names_from(proof.weights),
                is_partial=False,
                updates=1,
                all_updates=1,
                rate=0.0,
                peak=0.0,
                scheduler_steps=0,
                precision="",
                spacing=0.0,
            )

    def describe(self, evidence: Standstill, source: Workspace) -> Finding:
        cause, parameters = evidence.cause, evidence.parameters
        setter = cause if evidence.reason == "loaded" else evidence.scheduler
        variable = next((ast.unparse(store.target) for store in stores_at(source, cause.frame)), None)
        weights = parameters.listing
        rate, since = number(evidence.rate), f"step {evidence.update.step or 1:,}"
        when = "" if evidence.is_static else " whenever it was read"
        message, label = {
            "never-advanced": ("the rate stays at 0, because its scheduler is never advanced", "starts the rate at 0"),
            "zero": (f"the rate is 0{when}, so the updates change nothing", "keeps the rate at 0"),
            "loaded": ("the loaded state has a rate of 0, so the updates change nothing", "sets the rate to 0"),
            "decayed": (
                f"the rate has fallen to {rate}, and no update has changed a weight since {since}",
                f"takes the rate from {number(evidence.peak)} to {rate}",
            ),
            "rounding": (f"every update of {weights} is lost to rounding in {evidence.precision}", ""),
            "mostly-rounding": (f"most updates are lost to rounding in {evidence.precision}", ""),
            "lost": (f"the updates leave {weights} unchanged, though the gradient and the rate are large enough", ""),
        }[evidence.reason]
        finding = Finding(self.name, "warning" if evidence.is_partial else "error", message, cause.frame, variable)
        finding.count, most = evidence.updates, "most of " * (evidence.reason == "mostly-rounding")
        finding.labels = [
            *labelled(setter, "created", label),
            *labelled(None if setter else evidence.optimizer, "optimizer", f"its rate is {rate}"),
            evidence.update._replace(step=None).label(
                "update", f"gets gradients, and leaves {most}these weights as they are"
            ),
        ]
        finding.labels.sort(key=lambda label: label.frame != cause.frame)
        if evidence.reason == "mostly-rounding":
            changed, of = amounts(*evidence.changed)
            about = "about " * (evidence.changed[1] > 1 << 14)
            finding.notes = [
                f"{about}{changed} of {of} weights have changed in {plural(evidence.all_updates, 'update')}"
            ]
        elif not evidence.is_static:
            updates = plural(evidence.updates, "update")
            finding.notes = [f"{weights} stayed the same, bit for bit, over {updates} after {since}"]
        if evidence.reason.endswith("rounding"):
            finding.notes.append(
                f"neighbouring {evidence.precision} values of that size lie up to {number(evidence.spacing)} apart,"
                f" and the rate is {rate}"
            )
        elif evidence.scheduler_steps:
            steps, updates = plural(evidence.scheduler_steps, "time"), plural(evidence.all_updates, "update")
            finding.notes.append(f"the scheduler was advanced {steps} in {updates}")
        finding.evidence = {"parameters": list(parameters.each), "reason": evidence.reason, "rate": evidence.rate}
        return finding


def _was_never_advanced(stall: Stall) -> bool:
    return bool(stall.first_rate) and stall.scheduler is not None and not stall.scheduler.steps


def _stuck(stall: Stall, others_learn: bool) -> list[Leaf]:
    """The weights of a stall, unless they are parked on purpose, or their gradients are merely small."""
    leaves = [leaf for leaf in stall.spacings if leaf.optimizers]
    if stall.reason == "rate":
        return leaves if stall.peak or _was_never_advanced(stall) or not others_learn else []
    leaves = [leaf for leaf in leaves if not leaf.changed]
    if not any(leaf.changed for leaf in stall.optimizer.leaves):
        return [leaf for leaf in leaves if leaf.precision in _HALF_PRECISION or stall.peak < stall.spacings[leaf] * 1e3]
    coarse = [leaf for leaf in leaves if leaf.precision in _HALF_PRECISION]
    return coarse if 2 * len(coarse) >= stall.fed else [leaf for leaf in coarse if stall.peak < stall.spacings[leaf]]


def _lost(stall: Stall) -> list[Leaf]:
    """The weights that neither rounding nor the program keeps still, while torch's optimizer changes the others."""
    if not stall.optimizer.is_torchs or not any(leaf.changed for leaf in stall.optimizer.leaves):
        return []
    still = (
        leaf for leaf in stall.spacings if not (leaf.changed or leaf.last_write or leaf.moved_at) and leaf.requires_grad
    )
    return [
        leaf
        for leaf in still
        if stall.steps.get(leaf, 0) > _CLEARLY * stall.spacings[leaf] > 0 and len(leaf.optimizers) == 1
    ]


def _loses_most(coarse: Stall) -> bool:
    """Other optimizers may carry the rest along, or round at random."""
    changed, elements = (sum(getattr(leaf, name) for leaf in coarse.spacings) for name in ("changed", "elements"))
    return coarse.optimizer.is_torchs and coarse.optimizer.updates >= _ENOUGH and changed < _FEW * elements


RULE = StalledUpdate
