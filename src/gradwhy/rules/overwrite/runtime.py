"""Who changed a saved tensor: step-before-backward and inplace-write."""

from __future__ import annotations

import ast

from gradwhy.model.facts import Crash, Graph, History, Node, Overwritten, Update
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.places import Frame, Site
from gradwhy.rules import phrases, shapes
from gradwhy.rules.overwrite import wording
from gradwhy.rules.phrases import event_label, in_step, line, quoted
from gradwhy.rules.reuse.tracing import Crossing
from gradwhy.source.files import load, own_expressions, remembered, statement_at
from gradwhy.source.syntax import last_name, writes_in_place


def update_behind(overwritten: Overwritten, tick: int, history: History) -> Update | None:
    """The first update since `tick` that changed the parameter."""
    leaf = overwritten.leaf
    if leaf is None:
        return None
    if overwritten.silently:
        return leaf.silent_update
    for update in history.updates(after=tick):
        if update.optimizer is None:
            if leaf in update.leaves and not leaf.stepped:  # else it is a clamp or the like, not training
                return update
        elif leaf in update.leaves or (not update.leaves and update.optimizer in leaf.optimizers):
            return update
    return None


def early_update(crossing: Crossing, graph: Graph) -> Finding:
    now, update, saver = graph.backward, crossing.spoiled.update, crossing.culprit
    assert update is not None
    changed = [item for node in graph.nodes for item in node.overwritten if item.leaf]
    leaves = {item.leaf for item in changed if item.leaf and (item.leaf in update.leaves or not update.leaves)}
    leaves = leaves or {item.leaf for item in changed if item.leaf}
    cause = update.site.frame
    message = wording.early_message(phrases.listing(leaves))
    finding = Finding("step-before-backward", "error", message, cause, phrases.common_name(leaves))
    forward = None
    if saver.site and saver.site.stack:
        forward = phrases.outside_models(saver.site.stack, phrases.divergence(saver.site.stack, update.site.stack))
        finding.labels.append(
            phrases.label("saved", saver.site, "this forward pass saved the weights", saver.step, forward)
        )
    if crossing.user and crossing.user.site:
        finding.labels.append(phrases.label("used", crossing.user.site, "its result enters the loss here", now.step))
    if earlier := crossing.spoiled.earlier:
        finding.labels.append(event_label("entered", earlier, "kept that graph"))
        finding.notes.append(
            f"retain_graph=True on {line(earlier.site.frame, cause)} keeps the graph, but not the weights that it saved"
        )
    finding.labels += [
        event_label("update", update, f"overwrote them{in_step(update.step)}"),
        *_update_caller(update, now.site),
    ]
    finding.labels.append(event_label("needed", now, "needed the old values"))
    finding.notes += phrases.recall_note([saver])
    silently = all(item.silently for item in changed)
    if silently:
        how = "this optimizer's update (a fused one, for instance)" if update.optimizer else "a write through `.data`"
        finding.notes.append(f"PyTorch does not notice {how}, so it computed wrong gradients without an error")
    finding.helps = wording.reorder(line(cause, cause), line(forward, cause) if forward else "that loss")
    finding.evidence = {"parameters": phrases.leaf_names(leaves), "silent": silently}
    if crossing.variable:
        finding.evidence["holder"] = crossing.variable
    return finding


def _update_caller(update: Update, backward: Site) -> list[Label]:
    depth = phrases.divergence(update.site.stack, backward.stack)
    if depth >= len(update.site.stack) - 1:
        return []
    return [
        phrases.label("update-caller", update.site, "the update is called from here", frame=update.site.stack[depth])
    ]


def inplace_write(saver: Node | None, overwritten: Overwritten, graph: Graph, history: History) -> Finding | None:
    site = (
        _recorded_write(saver, overwritten, history)
        or _writing_node(saver, overwritten, graph)
        or _write_through_alias(overwritten, history)
        or _write_by_name(overwritten, graph)
    )
    if site is None or not site.stack:
        return None
    statement = statement_at(site.frame)
    target = wording.written_by(statement) if site.library is None else None
    variable = (
        ast.unparse(target) if target else overwritten.leaf.name if overwritten.leaf else _argument_at(site.frame)
    )
    now = graph.backward
    message = wording.write_message(quoted(variable))
    finding = Finding("inplace-write", "error", message, site.frame, variable)
    if saver and saver.site:
        what = "its result" if overwritten.is_result else "the tensor"
        finding.labels.append(
            phrases.label("saved", saver.site, f"this saved {what} for the backward pass", saver.step)
        )
    finding.labels += [
        phrases.label("write", site, "overwritten here"),
        event_label("needed", now, f"needed it{in_step(now.step)}"),
    ]
    finding.notes = phrases.recall_note([saver])
    finding.helps = [wording.out_of_place(statement if target else None)]
    if saver and saver.site and not overwritten.is_result:
        finding.helps.append(Help(f"or let {line(saver.site.frame, site.frame)} use a `.clone()` of it"))
    finding.evidence = {
        "shape": list(overwritten.shape),
        "version": overwritten.version,
        "expected_version": overwritten.expected,
    }
    if any(write.site is site and write.operation == "broadcast" for write in history.writes):
        _blame_the_broadcast(finding)
    if overwritten.leaf:
        finding.evidence["parameters"] = phrases.leaf_names([overwritten.leaf])
    return finding


def _blame_the_broadcast(finding: Finding) -> None:
    finding.variable = None
    finding.message = "this second forward pass overwrites buffers that the first one saved for the backward pass"
    finding.notes.insert(0, "DistributedDataParallel copies rank 0's buffers over the others before each forward pass")
    finding.helps = [
        Help(
            "pass `broadcast_buffers=False` to DistributedDataParallel (or `forward_sync_buffers=False`)",
            effect="each rank will then keep its own running statistics",
        ),
        Help("or join the inputs with `torch.cat`, and run one forward pass"),
    ]
    finding.evidence["distributed"] = True


def _argument_at(frame: Frame) -> str | None:
    node = load(frame.file).expression_at(frame)
    first = node.args[0] if isinstance(node, ast.Call) and node.args else None
    return ast.unparse(first) if isinstance(first, ast.Name | ast.Attribute) else None


def _recorded_write(saver: Node | None, overwritten: Overwritten, history: History) -> Site | None:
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
    return writes[0].site if writes else None


def _is_in_place(site: Site | None) -> bool:
    frame = site.library or site.frame if site else None
    return frame is not None and any(writes_in_place(node) for node in load(frame.file).expressions_at(frame))


def _writing_node(saver: Node | None, overwritten: Overwritten, graph: Graph) -> Site | None:
    """An in-place function such as `relu_` leaves a node whose first input is what it overwrote."""
    if saver is None:
        return None
    producers = {saver} if overwritten.is_result else {child for child in saver.inputs if child}
    producers |= {base for view in producers if not view.saves for base in view.inputs if base}
    held = [holder.node for holder in graph.holders if holder.node]
    later = [node for node in shapes.below([*graph.roots, *held]) if node.sequence > saver.sequence and node.inputs]
    for node in sorted(later, key=lambda node: node.sequence):
        if node.inputs[0] in producers and _is_in_place(node.site):
            return node.site
    return None


def _write_through_alias(overwritten: Overwritten, history: History) -> Site | None:
    """Library code that changes a parameter, as `Embedding(max_norm=...)` does, detaches it first."""
    for cut in history.cuts:
        same = cut.address in overwritten.storage if overwritten.storage else overwritten.leaf in cut.leaves
        statement = statement_at(cut.site.library or cut.site.frame) if same else None
        if statement is not None and any(writes_in_place(node) for node in own_expressions(statement)):
            return cut.site
    return None


def _write_by_name(overwritten: Overwritten, graph: Graph) -> Site | None:
    """The only `out=` or in-place function in the source that names a variable which holds the tensor."""
    names = {holder.name for holder in graph.holders if holder.address in (overwritten.storage or ())}
    writers = [
        file.frame_of(statement)
        for file in remembered()
        for statement in file.statements
        if (target := wording.written_by(statement)) is not None
        and last_name(target) in names
        and any(writes_in_place(node) for node in own_expressions(statement))
    ]
    return Site((writers[0],)) if len(writers) == 1 else None


def illegal_write(crash: Crash) -> Finding:
    """A write that PyTorch refuses at once: to a leaf that requires a gradient, or to a protected view."""
    cause = crash.site.frame
    statement = statement_at(cause)
    target = wording.written_by(statement)
    variable = ast.unparse(target) if target else _argument_at(cause)
    finding = Finding(
        "inplace-write", "error", "", cause, variable, evidence={"leaf": "leaf Variable" in crash.message}
    )
    finding.labels = [phrases.label("write", crash.site, "written here, while autograd is recording", crash.step)]
    if finding.evidence["leaf"]:
        what = "a view of a leaf" if "view of a leaf" in crash.message else "a leaf"
        finding.message = f"this changes {quoted(variable)} in place, which is {what} that requires a gradient"
        code = f"with torch.no_grad():\n    {ast.unparse(statement)}" if target and statement else ""
        finding.helps = [
            Help(
                "if this sets or updates weights, hide it from autograd",
                code,
                "the write will then be no part of any graph",
            ),
            Help("if it is part of the forward pass, compute a new tensor instead"),
        ]
    else:
        finding.message = f"this changes {quoted(variable)} in place, which is a view that autograd cannot follow"
        finding.notes = [
            "results of `chunk`, `split`, `unbind` and custom functions, and views made under `no_grad`, are such views"
        ]
        finding.helps = [wording.out_of_place(statement)]
    return finding
