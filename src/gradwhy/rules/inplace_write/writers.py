"""Find who changed a saved tensor."""

from __future__ import annotations

from gradwhy.queries import graphs
from gradwhy.source.files import own_expressions
from gradwhy.source.resolver import written_by
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import writes_in_place
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import Node, Overwritten
from gradwhy.trace.places import Site


def writer_of(
    source: Workspace, saver: Node | None, tensor: Overwritten, graph: Graph, history: History
) -> Site | None:
    """The place of the write, by the surest sign that there is of it."""
    takers = _takers(saver, tensor, graph) if saver else []
    return (
        _recorded_write(saver, tensor, history, takers)
        or next((site for site in takers if _is_in_place(source, site)), None)
        or _write_by_name(source, tensor, graph)
    )


def _recorded_write(saver: Node | None, overwritten: Overwritten, history: History, takers: list[Site]) -> Site | None:
    # An in-place operation saves its operand after the note was taken, so its own node counts as later.
    writes = [
        write
        for write in history.writes
        if overwritten.expected <= write.version < overwritten.version
        and (saver is None or (write.tick >= saver.tick and write.sequence >= saver.sequence))
    ]
    if overwritten.storage:
        writes = [write for write in writes if write.address in overwritten.storage]
    else:  # an older torch tells only the shape, which a view need not share
        if saver is None:
            writes = [write for write in writes if write.tick >= max((w.tick for w in writes), default=0)]
        exact = [write for write in writes if write.version == overwritten.expected]
        same_shape = [write for write in exact if tuple(write.shape) == overwritten.shape]
        writes = same_shape or (
            exact if len({write.site.frame for write in exact}) == 1 and not overwritten.leaf else []
        )
        in_graph = {site.frame for site in takers}
        writes.sort(key=lambda write: write.site.frame not in in_graph)
    return writes[0].site if writes else None


def _is_in_place(source: Workspace, site: Site | None) -> bool:
    frame = site.library or site.frame if site else None
    return frame is not None and any(writes_in_place(node) for node in source.file(frame.file).expressions_at(frame))


def _takers(saver: Node, overwritten: Overwritten, graph: Graph) -> list[Site]:
    """The sites of later nodes whose first input is the tensor, as that of an in-place operation is."""
    producers = {saver} if overwritten.is_result else {child for child in saver.inputs if child}
    producers |= {base for view in producers if not view.saves for base in view.inputs if base}
    held = [holder.node for holder in graph.holders if holder.node]
    later = [node for node in graphs.below([*graph.roots, *held]) if node.sequence > saver.sequence and node.inputs]
    later.sort(key=lambda node: node.sequence)
    return [node.site for node in later if node.inputs[0] in producers and node.site]


def _write_by_name(source: Workspace, overwritten: Overwritten, graph: Graph) -> Site | None:
    """The only `out=` or in-place function in the source that names a variable which holds the tensor."""
    storage = overwritten.storage or ()
    names = {holder.name for holder in graph.holders if holder.address in storage or holder.may_be_overwritten}
    writers = [
        file.frame_of(statement)
        for file in source.files
        for statement in file.statements
        if (target := written_by(file, statement)) is not None
        and last_name(target) in names
        and any(writes_in_place(node) for node in own_expressions(statement))
    ]
    return Site((writers[0],)) if len(writers) == 1 else None
