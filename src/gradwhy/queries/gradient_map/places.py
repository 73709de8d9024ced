"""Lines and operations, in the few words that a row of the map has room for."""

from __future__ import annotations

import ast

from gradwhy.model.gradient_map import Cause
from gradwhy.model.words import line_of
from gradwhy.source.resolver import library_name
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Site, cell_of


class Places:
    def __init__(self, source: Workspace) -> None:
        self.source = source
        paths = [file.path for file in source.files]
        is_one_script = len(paths) == 1 and cell_of(paths[0])[1] is None
        self._home = Frame(paths[0] if is_one_script else "", 0)  # whose lines go without its name

    def line(self, frame: Frame) -> str:
        return line_of(frame, self._home)

    def cause(self, frame: Frame, text: str) -> Cause:
        return Cause(frame, text.replace("{line}", self.line(frame)))

    def spelled(self, frame: Frame, node: ast.expr) -> str:
        """`.detach()`, `torch.argmax()`, `.data`, or a short expression whole."""
        if isinstance(node, ast.Attribute):
            is_called = getattr(self.source.file(frame.file).parents.get(node), "func", None) is node
            return f"`.{node.attr}{'()' * is_called}`"
        if not isinstance(node, ast.Call):
            return f"`{brief(node, 32)}`"
        is_method = isinstance(node.func, ast.Attribute) and not library_name(self.source.file(frame.file), node)
        return f"`.{last_name(node)}()`" if is_method else f"`{brief(node.func, 32)}()`"

    def operation(self, site: Site, operation: str) -> str:
        """The operation that made a node at a site, with the call around it if that is a module's."""
        nodes = self.source.file(site.frame.file).expressions_at(site.frame)
        if len(nodes) != 1:
            nodes = [node for node in nodes if isinstance(node, ast.Call) and last_name(node) == operation]
        if site.library is None or (nodes and last_name(nodes[0]) == operation):
            return self.spelled(site.frame, nodes[0]) if nodes else f"`{operation}`"
        call = call_at(self.source, site.frame) if site.frame.span else None
        if call is not None and last_name(call) == "apply":  # of a custom `Function`
            return f"`{brief(call.func, 40)}()`"
        what = "the product" if operation in ("addmm", "mm", "bmm", "t") else f"`{operation}`"
        return what + (f" in `{brief(call, 32)}`" if call else "")
