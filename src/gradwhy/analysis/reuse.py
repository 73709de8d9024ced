"""The evidence of a crossing, which the rules about reused graphs have in common."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gradwhy.analysis import graphs
from gradwhy.analysis.crossing import Consequence, Crossing, Kind
from gradwhy.analysis.parameters import names_of
from gradwhy.model.events import Pass, Update
from gradwhy.model.evidence import Evidence, Occurrence
from gradwhy.model.facts import Holder, Leaf
from gradwhy.model.places import Frame, Stack
from gradwhy.source.files import own_expressions
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace


class Reuse(Evidence):
    cause: Frame
    variable: str | None
    holder: Holder | None  # without its node
    store: Frame | None
    parameters: tuple[str, ...]  # under the old tensor
    consequence: Consequence
    begun: Occurrence | None  # where its graph begins, if that is an earlier statement
    made: Occurrence | None
    stored: Occurrence | None  # if that is another statement
    used: Occurrence | None
    earlier: Occurrence | None  # the pass that went through it before
    needed: Occurrence
    update: Occurrence | None  # that changed its weights
    made_step: int | None
    retained: bool  # by the earlier pass
    certain: bool  # False: several passes went unobserved, and `earlier` is one of them
    recalled: bool  # the lines are those of another step
    making_recorded: bool

    @property
    def freed(self) -> Occurrence | None:
        return None if self.retained else self.earlier

    @property
    def subject(self) -> str | None:
        return self.holder.variable if self.holder else None


class HandedOn(Evidence):
    """A state or a total, that each round hands to the next."""

    reuse: Reuse
    summed: bool
    is_entry: bool  # the holder's expression is one entry of a container, and the old tensor itself
    step_ends: Frame

    @property
    def subject(self) -> str | None:
        return self.reuse.subject


def position_of(crossing: Crossing, crossings: Sequence[Crossing]) -> dict[str, Any]:
    """The fields of `Evidence` that place a crossing's finding among those of the others."""
    return {"order": crossings.index(crossing), "lies_ahead": crossing.consequence is Consequence.LIES_AHEAD}


def occurrence_of(event: Pass | Update) -> Occurrence:
    return Occurrence.at(event.site, event.step)


def first_to_change(updates: Iterable[Update], leaves: set[Leaf]) -> Update | None:
    for update in updates:
        if not leaves.isdisjoint(update.leaves or (update.optimizer.leaves if update.optimizer else ())):
            return update
    return None


def reuse_of(source: Workspace, crossing: Crossing) -> Reuse:
    old, earlier, holder = crossing.old, crossing.spoiled.earlier, crossing.holder
    leaves = graphs.leaves_below(crossing.others)
    update = crossing.spoiled.update or first_to_change(crossing.history.updates(after=old.tick), leaves)
    # A line that follows the backward call belongs to the step of that call, not of the next one.
    step = earlier.step if earlier and old.tick >= earlier.tick else old.step
    begun, made, stored = _origin(source, crossing, step)
    return Reuse(
        cause=crossing.blamed,
        variable=crossing.variable,
        holder=holder and replace(holder, node=None),
        store=crossing.store.frame if crossing.store else None,
        parameters=names_of(leaves).each,
        consequence=crossing.consequence,
        begun=begun,
        made=made,
        stored=stored,
        used=_use(source, crossing),
        earlier=earlier and occurrence_of(earlier),
        needed=occurrence_of(crossing.graph.backward),
        update=update and occurrence_of(update),
        made_step=step,
        retained=earlier is not None and earlier.retains,
        certain=crossing.spoiled.certain,
        recalled=graphs.is_recalled(old, crossing.user),
        making_recorded=old.site is not None,
    )


def handed_on(source: Workspace, crossing: Crossing, crossings: Sequence[Crossing]) -> HandedOn:
    reuse, holder, now = reuse_of(source, crossing), crossing.holder, crossing.graph.backward
    summed, site = crossing.kind is Kind.SUMMED, crossing.old.site
    if summed:
        apart = site is not None and site.frame.line != reuse.cause.line
        made = Occurrence.at(site, reuse.made_step) if site and apart else None
        stored = Occurrence(reuse.cause, () if apart else crossing.made, reuse.made_step)
        reuse = replace(reuse, made=made, stored=stored, used=None)
    updates = crossing.history.updates(after=crossing.old.tick)
    last = updates[-1] if updates and reuse.made_step != now.step else crossing.spoiled.earlier or now
    is_entry = holder is not None and bool(holder.container) and holder.node in crossing.others
    return HandedOn(reuse, summed, is_entry, last.site.frame, **position_of(crossing, crossings))


def _origin(
    source: Workspace, crossing: Crossing, step: int | None
) -> tuple[Occurrence | None, Occurrence | None, Occurrence | None]:
    """Where the old tensor's graph begins, where it is made and where it is stored, as far as these differ."""
    site, store, begins = crossing.old.site, crossing.store, crossing.begins
    stored = Occurrence(crossing.blamed, (), step) if store else None
    if site is None:
        return None, None, stored
    if begins is not None and begins not in crossing.made:
        return Occurrence.at(site, step, begins), Occurrence.at(site, step, crossing.handed_over), None
    statements = [source.statement_at(frame) for frame in crossing.made]
    if (
        begins
        or store is None
        or store.statement in (statements if crossing.kind is Kind.MADE_ONCE else statements[-1:])
    ):
        return None, Occurrence.at(site, step, crossing.blamed), None
    return None, Occurrence.at(site, step), stored


def _use(source: Workspace, crossing: Crossing) -> Occurrence | None:
    user, made, step = crossing.user, crossing.made, crossing.graph.backward.step
    if user is not None and user.site is not None and user.site.stack:
        return Occurrence.at(user.site, step, _mention(source, crossing, user.site.stack))
    # An operation that no recorded step ran: the source still shows where the variable is read.
    read = _mention(source, crossing, made) if user and made else None
    return Occurrence(read, made, step) if read and read != made[-1] else None


def _mention(source: Workspace, crossing: Crossing, stack: Stack) -> Frame:
    """Where the variable itself is read on the way to the operation that used it."""
    names = {last_name(crossing.store.variable)} if crossing.store else set()
    names |= {crossing.holder.name} if crossing.holder else set()
    for file, statement in statements_on(source, stack):
        for node in own_expressions(statement):
            if (
                isinstance(node, ast.Name | ast.Attribute)
                and isinstance(node.ctx, ast.Load)
                and last_name(node) in names
            ):
                return file.frame_of(node)
    return stack[-1]
