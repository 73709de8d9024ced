"""Name and place a call that a probe has singled out."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import Occurrence
from gradwhy.queries import spelling
from gradwhy.source.syntax import brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call
from gradwhy.trace.probes import Operation

_SPOKEN = {"lstm": "an LSTM", "gru": "a GRU", "rnn_tanh": "an RNN", "rnn_relu": "an RNN", "__matmul__": "`@`"}


def occurrence_of(operation: Operation, source: Workspace) -> Occurrence:
    call = Call(operation.name, operation.site, (), 0, 0)
    return Occurrence.at(operation.site, frame=spelling.frame_of(source, call))


def is_attention(operation: Operation) -> bool:
    return "attention" in operation.name or "attention" in operation.site.via


def actor_of(operation: Operation, source: Workspace) -> str:
    """As in "`view`", or "attention in `self.mixer`"."""
    frame, library = occurrence_of(operation, source).frame, operation.site.library
    node = source.file(frame.file).node_at(frame)
    name = "attention" if is_attention(operation) else _SPOKEN.get(operation.name, f"`{operation.name.strip('_')}`")
    if library is None or not isinstance(node, ast.Call):
        return name
    return f"{name} in `{brief(node.func, 32)}`" if "module" in operation.site.via else f"`{last_name(node)}`"


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
