"""The evidence of a crossing, which the rules about reused graphs have in common."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence, Role
from gradwhy.queries import graphs
from gradwhy.queries.classification import gathers_the_rounds
from gradwhy.queries.crossing import Consequence, Crossing, Kind
from gradwhy.queries.parameters import names_of
from gradwhy.queries.roles import recurrence_of, role_of, trained_by
from gradwhy.source.files import own_expressions
from gradwhy.source.resolver import class_named, operands
from gradwhy.source.stacks import running_loops, statements_on
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import History
from gradwhy.trace.facts import Holder
from gradwhy.trace.leaves import Leaf, Pass, Update
from gradwhy.trace.places import Frame, Stack

_MOST_ENTRIES = 8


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
    role: Role = Role()  # of the old tensor, in the loss at fault
    entries: tuple[Holder, ...] = ()  # one for each kind of tensor with a graph in the holder's variable
    fields: tuple[Holder, ...] = ()  # those of the plain object that has the holder
    siblings: tuple[str, ...] = ()  # the same attribute of other objects of its class, where that has a graph too
    is_recurrent: bool = False  # each step computes it from the one before
    is_a_network_state: bool = False  # and does so through weights
    is_shuffled: bool = False  # the loop's batches come from a random sampler
    is_stored_in_a_loop: bool = False  # the function that stores it is called many times a step
    is_made_between_loops: bool = False  # from the graphs of earlier steps, as an epoch's average is

    @property
    def layout(self) -> tuple[str, ...]:
        return self.holder.layout if self.holder else ()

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

    @property
    def subject(self) -> str | None:
        return self.reuse.subject

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(self.reuse.needed.stack, truncates=True, is_recurrent=self.reuse.is_recurrent)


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
    leaves, graph = graphs.leaves_below(crossing.others), crossing.graph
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
        role=role_of(crossing.others, graph.roots, trained_by(graph.backward, graph.leaves, crossing.history)),
    )


def handed_on(source: Workspace, crossing: Crossing, crossings: Sequence[Crossing]) -> HandedOn:
    reuse, holder = _with_its_carrying(source, reuse_of(source, crossing), crossing), crossing.holder
    summed, site = crossing.kind is Kind.SUMMED, crossing.old.site
    if summed:
        apart = site is not None and site.frame.line != reuse.cause.line
        made = Occurrence.at(site, reuse.made_step) if site and apart else None
        stored = Occurrence(reuse.cause, () if apart else crossing.made, reuse.made_step)
        reuse = replace(reuse, made=made, stored=stored, used=None)
    is_entry = holder is not None and bool(holder.container) and holder.node in crossing.others
    return HandedOn(reuse, summed, is_entry, **position_of(crossing, crossings))


def _with_its_carrying(source: Workspace, reuse: Reuse, crossing: Crossing) -> Reuse:
    graph, holder, store = crossing.graph, crossing.holder, crossing.store
    recurrence, loops = recurrence_of(crossing.others, graph), running_loops(source, graph.backward.site.stack)
    reads_itself = store is not None and reuse.variable in {
        ast.unparse(use) for use in operands(store.file, store.value)
    }
    own = store.file.scope_of(store.statement) if store else None
    inner = [loop for pair in running_loops(source, crossing.made) if pair not in loops for loop in pair[1:]]
    return replace(
        reuse,
        entries=entries_of(graph.holders, holder),
        fields=_fields_of(source, graph.holders, holder),
        siblings=_siblings_of(graph.holders, holder),
        is_recurrent=recurrence.feeds_itself if recurrence.is_seen else reads_itself,
        is_a_network_state=recurrence.through_weights,
        is_shuffled=_is_shuffled(source, crossing.history, graph.backward.site.stack),
        is_stored_in_a_loop=any(store is None or store.file.scope_of(loop) is not own for loop in inner),
        is_made_between_loops=gathers_the_rounds(source, crossing),
    )


def entries_of(holders: Iterable[Holder], holder: Holder | None) -> tuple[Holder, ...]:
    """The tensors with a graph in a holder's variable, of which those that differ only in the first index are one."""
    own = (other for other in holders if holder and other.variable == holder.variable and other.node is not None)
    kinds = {re.sub(r"\[\d+\]", "[]", other.expression.removeprefix(other.variable), count=1): other for other in own}
    return tuple(replace(other, node=None) for other in [*kinds.values()][:_MOST_ENTRIES] or filter(None, [holder]))


def _fields_of(source: Workspace, holders: Iterable[Holder], holder: Holder | None) -> tuple[Holder, ...]:
    """The attributes with a graph of the dataclass or the named tuple that has a holder."""
    found = class_named(source.files[0], holder.owner) if holder and source.files else None
    if holder is None or found is None or not any(isinstance(node, ast.AnnAssign) for node in found[1].body):
        return ()
    owner = holder.variable.rpartition(".")[0]
    own = {one.name: one for one in holders if one.variable.rpartition(".")[0] == owner and one.node is not None}
    return tuple(replace(one, node=None) for one in own.values())


def _siblings_of(holders: Iterable[Holder], holder: Holder | None) -> tuple[str, ...]:
    if holder is None or holder.owner is None:
        return ()
    same = (one.variable for one in holders if (one.owner, one.name) == (holder.owner, holder.name) and one.node)
    return tuple(name for name in dict.fromkeys(same) if name != holder.variable)


def _is_shuffled(source: Workspace, history: History, call: Stack) -> bool:
    """Whether the loader of the innermost loop around a call shuffles. A framework's loop lies inside the call."""
    loops = [loop for _, loop in running_loops(source, call)][-1:]
    for site, shuffles in reversed(history.loaders):
        if site.stack == call or (site.stack and source.statement_at(site.frame) in loops):
            return shuffles
    return False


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
