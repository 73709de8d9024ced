"""An in-place operation on a tensor that a graph has saved, or that autograd does not let be written."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from gradwhy.model.evidence import Aftermath, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.proofs import Proof, SavedOverwritten, WriteRefused
from gradwhy.model.words import in_step, quoted
from gradwhy.queries import graphs
from gradwhy.queries.inplace_layers import layers_behind
from gradwhy.queries.parameters import leaf_name
from gradwhy.queries.proven import frame_at, occurrence_at
from gradwhy.queries.reuse import occurrence_of
from gradwhy.queries.run import Queries
from gradwhy.queries.spoiling import updated_since
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.inplace_write.writers import writer_of
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import written_by
from gradwhy.source.syntax import last_name, receivers_in
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event, Graph, History
from gradwhy.trace.facts import Node, Overwritten
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.recording import Need
from gradwhy.wording.reuse import RECALLED


class SpoilingWrite(Evidence):
    write: Occurrence
    variable: str | None
    by_broadcast: bool  # of DistributedDataParallel's buffers
    saved: Occurrence | None
    needed: Occurrence
    tensor: Overwritten  # without its leaf
    parameter: str | None
    recalled: bool
    operation: str | None = None  # the library's function that wrote, where the user's line does not
    layers: tuple[Frame | None, Frame] | None = None  # where the saver and the writer are made, inside a container


class RefusedWrite(Evidence):
    """A write that PyTorch refuses at once."""

    write: Occurrence
    variable: str | None
    target: Literal["a leaf", "a view of a leaf", "a protected view", "out"]
    operation: str | None = None


class DetachedInPlace(Evidence):
    """`detach_()`, on a view or on a tensor that a graph has saved."""

    write: Occurrence
    variable: str | None
    needed: Occurrence | None  # None for a view, which PyTorch refuses at once


Write = SpoilingWrite | RefusedWrite | DetachedInPlace


class InplaceWrite(Rule[Write]):
    name = "inplace-write"
    needs = frozenset({Need.LINES, Need.WRITES, Need.CALLS})
    explains = frozenset({"freed", "overwritten", "illegal-write", "out-argument", "detached-view", "detached-saved"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("write", "saved", "overwrites the saved tensor"), ("write", "needed", "spoils it")))

    def observe(self, event: Event, run: Queries) -> Observed[Write]:
        if not isinstance(event, Crash):
            return
        if event.kind in ("illegal-write", "out-argument"):
            yield _refused(run.source, event)
        elif event.kind in ("detached-view", "detached-saved"):
            yield from _detached(run.source, event)
        elif event.graph is not None:
            for saver, tensor in _overwritten(event, event.graph):
                if evidence := _spoiling(run.source, saver, tensor, event.graph, event.history):
                    yield replace(evidence, order=len(run.crossings), lies_ahead=event.kind != "overwritten")

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Write]:
        if not isinstance(proof, SavedOverwritten | WriteRefused):
            return
        write = occurrence_at(source, proof.write)
        file = source.file(write.frame.file)
        is_inner = isinstance(proof, SavedOverwritten) and proof.layers is not None
        target = None if is_inner else written_by(file, file.statement_at(write.frame))
        variable = ast.unparse(target) if target else None if is_inner else _argument_at(file, write.frame)
        if isinstance(proof, WriteRefused):
            yield RefusedWrite(write, variable, proof.target)
            return
        parameter, layers = proof.weight, proof.layers
        yield SpoilingWrite(
            write,
            variable if target else parameter or variable,
            False,
            occurrence_at(source, proof.saver),
            occurrence_at(source, proof.now),
            Overwritten((), 0, 0, proof.is_result),
            parameter,
            False,
            layers=layers and (layers[0] and frame_at(source, layers[0]), frame_at(source, layers[1])),
        )

    def describe(self, evidence: Write, source: Workspace) -> Finding:
        finding = Finding(self.name, "error", "", evidence.write.frame, evidence.variable)
        if isinstance(evidence, RefusedWrite):
            _tell_refused(finding, evidence)
        elif isinstance(evidence, DetachedInPlace):
            _tell_detached(finding, evidence)
        else:
            _tell_spoiling(finding, evidence, source)
        return finding


def _overwritten(crash: Crash, graph: Graph) -> list[tuple[Node | None, Overwritten]]:
    """The saved tensors that something other than an update has changed, each with the node that saved it."""
    updated = updated_since(graph, crash.history)
    pairs = [
        (node, item) for node in graph.nodes if node not in updated for item in node.overwritten if not item.silently
    ]
    if not pairs and not updated and crash.overwritten:  # `CopySlices` hides what it saved
        return [(None, crash.overwritten)]
    return list({(node.site or node.kind, item.is_result): (node, item) for node, item in pairs}.values())


def _spoiling(
    source: Workspace, saver: Node | None, tensor: Overwritten, graph: Graph, history: History
) -> SpoilingWrite | None:
    site = writer_of(source, saver, tensor, graph, history)
    if site is None or not site.stack:
        return None
    file, leaf = source.file(site.frame.file), tensor.leaf
    target = written_by(file, file.statement_at(site.frame)) if site.library is None else None
    is_inner = "layer" in site.via  # what the user's line passes goes to an earlier layer
    return SpoilingWrite(
        Occurrence.at(site),
        ast.unparse(target) if target else leaf.name if leaf else None if is_inner else _argument_at(file, site.frame),
        any(write.site is site and write.operation == "broadcast" for write in history.writes),
        Occurrence.at(saver.site, saver.step) if saver and saver.site else None,
        occurrence_of(graph.backward),
        replace(tensor, leaf=None),
        leaf_name(leaf) if leaf else None,
        graphs.is_recalled(saver),
        _operation_at(site),
        layers_behind(source, site, saver) if is_inner else None,
    )


def _refused(source: Workspace, crash: Crash) -> RefusedWrite:
    write, file = Occurrence.at(crash.site, crash.step), source.file(crash.site.frame.file)
    target = written_by(file, file.statement_at(write.frame))
    variable = ast.unparse(target) if target else _argument_at(file, write.frame)
    if crash.kind == "out-argument":
        return RefusedWrite(write, variable, "out")
    if "modified inplace" in crash.message:
        return RefusedWrite(write, variable, "a protected view", _operation_at(crash.site))
    return RefusedWrite(
        write,
        variable,
        "a view of a leaf" if "view of a leaf" in crash.message else "a leaf",
        _operation_at(crash.site),
    )


def _detached(source: Workspace, crash: Crash) -> Iterator[DetachedInPlace]:
    """For a saved tensor, the one `detach_()` that was seen to cut a tensor of this graph."""
    made = {node.call for node in crash.graph.nodes if node.call} if crash.graph else set()
    calls = (value.call for value in crash.graph.trace.results) if crash.graph and crash.graph.trace else ()
    seen = [call.site for call in calls if call and call.name == "detach_" and call.inputs[0].call in made]
    for site in [crash.site] if crash.kind == "detached-view" else seen if len(seen) == 1 else ():
        statement = source.statement_at(site.frame)
        receivers = receivers_in(statement, "detach_") if statement else []
        needed = Occurrence.at(crash.site, crash.step) if crash.graph else None
        yield DetachedInPlace(Occurrence.at(site), next(iter(receivers), None), needed)


def _operation_at(site: Site) -> str | None:
    return site.library.function if site.library else None


def _argument_at(file: SourceFile, frame: Frame) -> str | None:
    node = file.expression_at(frame)
    first = node.args[0] if isinstance(node, ast.Call) and node.args else None
    return ast.unparse(first) if isinstance(first, ast.Name | ast.Attribute) else None


def _tell_spoiling(finding: Finding, evidence: SpoilingWrite, source: Workspace) -> None:
    tensor, saved, needed = evidence.tensor, evidence.saved, evidence.needed
    finding.message = _message(evidence.variable)
    finding.labels = [
        *labelled(
            saved, "saved", f"this saved {'its result' if tensor.is_result else 'the tensor'} for the backward pass"
        ),
        evidence.write.label("write", "overwritten here"),
        needed.label("needed", f"needed it{in_step(needed.step)}"),
    ]
    if evidence.layers is not None:
        _blame_the_layer(finding, evidence, source, *evidence.layers)
    finding.notes = [RECALLED] * evidence.recalled
    if not evidence.is_static:
        finding.evidence = {"shape": list(tensor.shape), "version": tensor.version, "expected_version": tensor.expected}
    if evidence.by_broadcast:
        _blame_the_broadcast(finding)
    if evidence.parameter:
        finding.evidence["parameters"] = [evidence.parameter]


def _blame_the_layer(
    finding: Finding, evidence: SpoilingWrite, source: Workspace, saver: Frame | None, writer: Frame
) -> None:
    first, second = (f and last_name(source.file(f.file).node_at(f) or ast.Constant(None)) for f in (saver, writer))
    needed = f"the result of `{first}`" if first else "a tensor"
    finding.cause = writer
    finding.message = f"`{second}` changes {needed} in place, but the backward pass needs its old values"
    saved = finding.label("saved")
    labels = [Label("saved", saver, "this layer saves its result")] if saver else [saved] if saved else []
    labels += [Label("write", writer, "this layer overwrites it"), evidence.write.label("write-caller", "runs it")]
    finding.labels = [*labels, finding.labels[-1]]


def _blame_the_broadcast(finding: Finding) -> None:
    finding.variable = None
    finding.message = "this second forward pass overwrites buffers that the first one saved for the backward pass"
    finding.notes.insert(0, "DistributedDataParallel copies rank 0's buffers over the others before each forward pass")
    finding.helps = [
        Help(
            "pass `broadcast_buffers=False` to DistributedDataParallel (or `forward_sync_buffers=False`)",
            effect="each rank then keeps its own running statistics",
        ),
        Help("or join the inputs with `torch.cat`, and run one forward pass"),
    ]
    finding.evidence["distributed"] = True


def _tell_detached(finding: Finding, evidence: DetachedInPlace) -> None:
    reason = "a graph has saved it" if evidence.needed else "it is a view"
    finding.message = f"this detaches {quoted(evidence.variable)} in place, but {reason}"
    finding.labels = [evidence.write.label("write", "detached here"), *labelled(evidence.needed, "needed", "needed it")]


def _tell_refused(finding: Finding, evidence: RefusedWrite) -> None:
    name = quoted(evidence.variable)
    finding.labels = [evidence.write.label("write", "written here, while autograd is recording")]
    finding.evidence = {"leaf": evidence.target not in ("a protected view", "out")}
    if evidence.target == "out":
        finding.message = f"this writes into {name} through `out=`, which autograd cannot follow"
        return
    if evidence.target == "a protected view":
        finding.message = f"this changes {name} in place, which is a view that autograd cannot follow"
        finding.notes = [
            "results of `chunk`, `split`, `unbind` and custom functions, and views made under `no_grad`, are such views"
        ]
        return
    finding.message = f"this changes {name} in place, which is {evidence.target} that requires a gradient"


def _message(variable: str | None) -> str:
    return f"this changes {quoted(variable)} in place, but the backward pass needs its old values"


RULE = InplaceWrite
