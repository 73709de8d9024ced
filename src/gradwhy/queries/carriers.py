"""Find the variable and the statement by which an old tensor came into the present."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import replace

from gradwhy.queries import graphs
from gradwhy.queries.crossing import Crossing
from gradwhy.source.files import Function
from gradwhy.source.resolver import (
    Store,
    imported_name,
    is_cache,
    is_loop_carried,
    memoises,
    origins_at,
    origins_behind,
    reads,
    store_for,
    stores_at,
    stores_downstream,
)
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Holder
from gradwhy.trace.places import Frame, Stack

_MOST_HOLDERS = 32
_MOST_EXPRESSIONS = 2000


def carrier_of(source: Workspace, crossing: Crossing) -> tuple[Holder | None, Store | None]:
    """The variable that carried the tensor, and its store. If it has been assigned anew, it holds the tensor's twin."""
    made, old = crossing.made, set(crossing.others)
    candidates: dict[tuple[str, Frame | None], Holder] = {}
    sizes: Counter[str] = Counter()
    for holder in crossing.graph.holders:
        node = holder.node
        if (
            node is not None
            and not holder.library
            and (node in old or (made and node.site is not None and node.site.stack == made))
        ):
            key = holder.variable, holder.scope
            sizes[holder.variable] += 1
            if key not in candidates or (node in old and candidates[key].node not in old):
                candidates[key] = holder
    used_in = crossing.user.site.stack if crossing.user and crossing.user.site else ()
    read = {name.rpartition(".")[2] for pair in statements_on(source, used_in) for name in reads(*pair)}
    pairs = [_with_its_store(source, holder, made) for holder in list(candidates.values())[:_MOST_HOLDERS]]

    def rank(pair: tuple[Holder, Store | None]) -> tuple[object, ...]:
        holder, store = pair
        survives = store is not None and (holder.kind != "local" or store.fills or is_loop_carried(store))
        return survives, holder.node in old, bool(store), holder.name in read, sizes[holder.variable]

    if pairs:
        holder, store = max(pairs, key=rank)
        if holder.node in old or rank((holder, store))[0]:
            return holder, store
    if library := next((one for one in crossing.graph.holders if one.library and one.node in old), None):
        return library, None
    lasting = (store for store in stores_downstream(source, made) if store.lasting or is_loop_carried(store))
    return None, next((store for store in lasting if not store.fills or _is_read_on_the_way(store, used_in)), None)


def _is_read_on_the_way(store: Store, used_in: Stack) -> bool:
    """A container that is not seen to hold the tensor can be its carrier only if the new graph is made from it."""
    behind = origins_behind(origins_at(store.file.workspace, used_in), _MOST_EXPRESSIONS)
    return any(value.node is store.value for value in behind)


def block_of_a_library(source: Workspace, crossing: Crossing) -> Frame | None:
    """The `with` during which a library keeps the tensor."""
    module = crossing.holder.library if crossing.holder else None
    for file, statement in statements_on(source, crossing.made if module else ()):
        items = (item for outer in file.ancestors(statement) if isinstance(outer, ast.With) for item in outer.items)
        for item in items:
            parts = (part for part in ast.walk(item.context_expr) if isinstance(part, ast.Name | ast.Attribute))
            if any((imported_name(file, part) or "").startswith(f"{module}.") for part in parts):
                return file.frame_of(item.context_expr)
    return None


def _with_its_store(source: Workspace, holder: Holder, made: Stack) -> tuple[Holder, Store | None]:
    """A local such as `actions = agent.actions` is only another name for the container that is filled elsewhere."""
    store = store_for(source, holder, made)
    if store is not None and holder.container and not store.lasting and isinstance(store.value, ast.Attribute):
        variable = ast.unparse(store.value)
        expression = variable + holder.expression.removeprefix(holder.variable)
        named = replace(holder, expression=expression, variable=variable, name=store.value.attr, kind="attribute")
        if (filling := store_for(source, named, made)) is not None and filling.fills:
            return replace(named, scope=None), filling
    if store is None and holder.owner and (filling := _storing_a_record(source, holder.owner, made)):
        variable, layout = ast.unparse(filling.variable), ("list", "object", *holder.layout)
        expression = f"{variable}[0].{holder.name}{holder.expression.removeprefix(holder.variable)}"
        entry = replace(holder, expression=expression, variable=variable, name=last_name(filling.variable))
        return replace(entry, owner=None, container="list", structure="nested", layout=layout), filling
    return holder, store


def _storing_a_record(source: Workspace, cls: str, made: Stack) -> Store | None:
    """The line that appends a new record of this class, where a local has picked one out again."""
    appending = (store for store in stores_downstream(source, made) if store.appends)
    return next((s for s in appending if isinstance(s.value, ast.Call) and last_name(s.value) == cls), None)


def adding_store(source: Workspace, crossing: Crossing) -> Store | None:
    """The `total += term` that uses the old tensor, if that was the total too."""
    if crossing.user is None or crossing.user.site is None or not crossing.made:
        return None
    adding = stores_at(source, crossing.user.site.frame)
    depth = min(len(crossing.user.site.stack), len(crossing.made)) - 1
    earlier = stores_at(source, crossing.made[depth])
    if depth < len(crossing.made) - 1:  # the term that this very statement is computing is no earlier total
        earlier = [store for store in earlier if store not in adding]
    names = {last_name(store.variable) for store in earlier}
    return next((store for store in adding if store.accumulates and last_name(store.variable) in names), None)


def computing_store(source: Workspace, crossing: Crossing) -> Store | None:
    """The store, if it is part of the computation and not a later handing-on."""
    store, on_stack = crossing.store, map(source.statement_at, crossing.made)
    return store if store is not None and (store.statement in on_stack or is_cache(store)) else None


def beginning_of_graph(source: Workspace, crossing: Crossing) -> Frame | None:
    """The earlier statement, or the cached function, in which the old tensor's graph begins."""
    made, last = crossing.made, source.statement_at(crossing.handed_over)
    depth = next((at for at, frame in enumerate(made) if source.statement_at(frame) is last), None)
    if depth is None or is_memoised(source, crossing):
        return _cached_frame(source, made)
    nodes = sorted(graphs.below([crossing.old]), key=lambda node: -node.sequence)
    weighted = (node.site.stack for node in nodes if node.site and any(child and child.leaf for child in node.inputs))
    stack = next(weighted, ())
    if stack[:depth] != made[:depth] or len(stack) <= depth or source.statement_at(stack[depth]) is last:
        return None
    return stack[depth]


def is_memoised(source: Workspace, crossing: Crossing) -> bool:
    if crossing.holder is not None and crossing.holder.library:
        return True
    return _cached_frame(source, crossing.made) is not None or (crossing.store is not None and is_cache(crossing.store))


def _cached_frame(source: Workspace, stack: Stack) -> Frame | None:
    for frame in stack:
        statement = source.statement_at(frame)
        scope = source.file(frame.file).scope_of(statement) if statement else None
        if isinstance(scope, Function) and any(
            memoises(source.file(frame.file), item) for item in scope.decorator_list
        ):
            return frame
    return None
