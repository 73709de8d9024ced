"""Tell a finding in the user's own method, where a framework runs the loop."""

from __future__ import annotations

import ast
from dataclasses import replace

from gradwhy.model.findings import PASS_ROLES, UPDATE_ROLES, Finding, Label
from gradwhy.queries.losses import handed_to_frameworks
from gradwhy.source.files import Function
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event, Graph
from gradwhy.trace.places import Frame


class Frameworks:
    """The calls such as `trainer.fit()`, inside which a whole training runs. To underline one says nothing."""

    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._methods: dict[Frame, Frame | None] = {}  # by call: where the user's method hands the loss over
        self._ordinary: set[Frame] = set()

    @property
    def calls(self) -> frozenset[Frame]:
        return frozenset(self._methods)

    def observe(self, event: Event) -> None:
        graph = event.graph if isinstance(event, Crash) else event if isinstance(event, Graph) else None
        site = graph.backward.site if graph else event.site if isinstance(event, Crash) else None
        if site is None or "framework" not in site.via or site.frame in self._ordinary:
            return
        if isinstance(event, Crash):
            if self._methods.get(site.frame) or (graph is None and event.kind != "several-values"):
                return
        elif site.frame in self._methods:
            return
        call = call_at(self._source, site.frame, *BACKWARD_CALLS)
        if call is None or last_name(call) in BACKWARD_CALLS:
            self._ordinary.add(site.frame)
            return
        nodes = graph.nodes if graph else [one.node for one in getattr(event, "offenders", ()) if one.node]
        depth = len(site.stack)
        stacks = (node.site.stack for node in nodes if node.site and node.site.stack[:depth] == site.stack)
        inside = next((stack[depth] for stack in stacks if len(stack) > depth), None)
        returns = [one.file.frame_of(one.file.statement_of(one.node)) for one in handed_to_frameworks(self._source)]
        self._methods[site.frame] = self._hand_over(inside) if inside else returns[0] if len(returns) == 1 else None

    def add(self, call: Frame, method: Frame | None) -> None:
        """Note such a call, with the `return` that hands it the loss."""
        self._methods[call] = method

    def _hand_over(self, frame: Frame) -> Frame | None:
        file, statement = self._source.file(frame.file), self._source.statement_at(frame)
        scope = file.scope_of(statement) if statement else None
        own = file.statements_in(scope) if isinstance(scope, Function) else []
        returns = [one for one in own if isinstance(one, ast.Return) and (one.end_lineno or 0) >= frame.line]
        return file.frame_of(returns[0]) if returns else None

    def retell(self, finding: Finding) -> None:
        """Move each label of such a call to the `return` of the method, or else make a note of it."""
        labels: list[Label] = []
        told: dict[Frame, dict[str, list[str]]] = {}
        for label in finding.labels:
            method = self._methods.get(label.frame)
            if label.frame not in self._methods or (label.frame == finding.cause and method is None):
                labels.append(label)
                continue
            actor = _actor_of(label.role)
            if method is not None and (label.role in (*PASS_ROLES, *UPDATE_ROLES) or label.frame == finding.cause):
                is_first = not any(other.frame == method and _actor_of(other.role) == actor for other in labels)
                text = f"{actor}{label.text}" if is_first else label.text
                labels.append(replace(label, frame=method, text=text, stack=(*label.stack, method)))
            else:
                told.setdefault(label.frame, {}).setdefault(actor, []).append(label.text)
        finding.labels = labels
        if method := self._methods.get(finding.cause):
            finding.framework_call, finding.cause = finding.cause, method
        for frame, deeds in reversed(told.items()):
            call = call_at(self._source, frame)
            parts = (actor + ", and ".join(texts) for actor, texts in deeds.items())
            finding.notes.insert(0, f"inside `{last_name(call) if call else ''}()`: {'; '.join(parts)}")


def _actor_of(role: str) -> str:
    if role in PASS_ROLES:
        return "the framework's backward pass "
    return "the framework's update " if role in UPDATE_ROLES else "the framework's optimizer " * (role == "optimizer")
