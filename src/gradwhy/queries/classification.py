"""Tell the kinds of crossing apart, by the loops that made and used the old tensor."""

from __future__ import annotations

from gradwhy.queries import graphs
from gradwhy.queries.carriers import adding_store, is_memoised
from gradwhy.queries.crossing import Crossing, Kind
from gradwhy.source.resolver import is_loop_carried
from gradwhy.source.stacks import running_loops
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass


def classify(source: Workspace, crossing: Crossing, terms: set[Node]) -> Kind:
    graph, history, old, spoiled = crossing.graph, crossing.history, crossing.old, crossing.spoiled
    now, earlier = graph.backward, spoiled.earlier
    same_call = earlier is not None and earlier.site is now.site
    call_loops, made_loops = running_loops(source, now.site.stack), running_loops(source, crossing.made)
    twins = [node for node in (*graph.nodes, *(holder.node for holder in graph.holders)) if node is not None]
    remade = old.site is not None and (
        history.last_run.get(old.site, -1) >= max(spoiled.tick, old.tick + 1)
        or any(node.site is old.site and node.sequence > old.sequence and node.tick >= spoiled.tick for node in twins)
    )
    each_round = same_call and bool(call_loops) and call_loops[-1] in made_loops and not now.in_closure
    if old.site is None and crossing.store is not None and (same_call or old.step != now.step):
        each_round = crossing.store.lasting or is_loop_carried(crossing.store)
    recurring = (remade or each_round) and not is_memoised(source, crossing)
    recurring &= not (same_call and earlier is not None and _for_another_network(earlier, now))
    summed = old in terms and crossing.user is not None and graphs.adds_up(crossing.user)
    if summed and earlier and (recurring or adding_store(source, crossing)):
        return Kind.SUMMED
    if recurring or (same_call and gathers_the_rounds(source, crossing)):
        return Kind.CARRIED
    made_once = bool(call_loops) and not any(loop in made_loops for loop in call_loops)
    if earlier is not None and _each_round_uses_it(source, crossing, earlier, made_once):
        return Kind.MADE_ONCE
    return Kind.UPDATED if spoiled.update else Kind.SHARED


def gathers_the_rounds(source: Workspace, crossing: Crossing) -> bool:
    """Whether it was made outside the training loop from the graphs of its rounds, as an epoch's average is."""
    loops, site = running_loops(source, crossing.graph.backward.site.stack), crossing.culprit.site
    if not loops or site is None or not crossing.made or loops[-1] in running_loops(source, crossing.made):
        return False
    return loops[-1] in running_loops(source, site.stack) and not is_memoised(source, crossing)


def _each_round_uses_it(source: Workspace, crossing: Crossing, earlier: Pass, made_once: bool) -> bool:
    """Whether the two passes are rounds of a training loop, and not of a loop over the losses of one round."""
    now = crossing.graph.backward
    if crossing.user is None and earlier.root_sequence != now.root_sequence:
        return False  # all the losses were computed first
    moved_on = bool(crossing.history.updates(after=earlier.tick)) or now.in_closure
    if made_once:
        newer = (node for node in crossing.graph.nodes if node.tick >= earlier.tick)
        return moved_on or any(child and child.leaf for node in newer for child in node.inputs)
    same_call = earlier.site is now.site and not _for_another_network(earlier, now)
    return is_memoised(source, crossing) or (same_call and moved_on)


def _for_another_network(earlier: Pass, now: Pass) -> bool:
    """Whether each pass has an optimizer of its own. A loop over such networks is one round."""
    return None not in (earlier.cleared_by, now.cleared_by) and earlier.cleared_by is not now.cleared_by
