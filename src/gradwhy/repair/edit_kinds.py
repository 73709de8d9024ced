"""What the source alone tells of an edit: whether it can change a value, and whether it can make a program raise."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from gradwhy.model.trials import Trial
from gradwhy.source.files import SourceFile
from gradwhy.source.stacks import calls_not_run
from gradwhy.source.syntax import is_constant, keyword, last_name
from gradwhy.source.torch_syntax import switches_grad_off
from gradwhy.source.workspace import Workspace

_GRAPH_KEYWORDS = ("retain_graph", "create_graph", "use_reentrant", "inputs")
_GRAPH_METHODS = ("detach", "detach_", "requires_grad_")


class _WithoutGraphs(ast.NodeTransformer):
    """Takes out all that only steers gradients."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.keywords = [item for item in node.keywords if item.arg not in _GRAPH_KEYWORDS]
        is_steering = isinstance(node.func, ast.Attribute) and node.func.attr in _GRAPH_METHODS
        return node.func.value if is_steering else node  # type: ignore[attr-defined]

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.body if all(switches_grad_off(item.context_expr) for item in node.items) else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        detaches = any(last_name(part) == "detach" for part in ast.walk(node.value))
        self.generic_visit(node)
        target = ast.unparse(node.targets[0])
        loops = (part for part in ast.walk(node.value) if isinstance(part, ast.comprehension))
        each_part = detaches and any(ast.unparse(loop.iter) in (target, f"{target}.items()") for loop in loops)
        return None if each_part or ast.unparse(node.value) == target else node


class EditKind:
    def __init__(self, before: Trial, after: Trial) -> None:
        self._after = after
        changed = [path for path, text in after.sources.items() if before.sources.get(path, text) != text]
        self._texts = [{path: trial.sources[path] for path in changed} for trial in (before, after)]

    @property
    def only_steers_gradients(self) -> bool:
        """Whether both programs are the same but for `detach()`, `no_grad` and the like, and so compute the same."""
        old, new = (
            [ast.dump(_WithoutGraphs().visit(file.tree)) for file in Workspace(texts).files] for texts in self._texts
        )
        return old == new

    def later_risk(self, program_worked: bool) -> str:
        """Why a step beyond the trial may raise though it would not without the edit; empty if nothing suggests it."""
        old, new = (Counter(sign for file in Workspace(texts).files for sign in _signs(file)) for texts in self._texts)
        ran = {loss.stack for loss in self._after.losses}
        frees, stops = new["retain"] < old["retain"], new["stop"] > old["stop"]
        unrun = next(calls_not_run(Workspace(self._after.sources), ran), None) if frees or stops else None
        if unrun is not None:
            return f"the backward call on line {unrun.lineno} never ran, and may need the graph that this takes away"
        if frees and program_worked:
            return "a later step may need the graph that this frees"
        return (
            "a later line may not take a tensor that has a graph"
            if new["stop"] < old["stop"] and program_worked
            else ""
        )


def _signs(file: SourceFile) -> Iterator[str]:
    for node in file.parents:
        if isinstance(node, ast.Call):
            given = keyword(node, "retain_graph")
            if given is not None and not is_constant(given, False):
                yield from ["retain"] * (1 + is_constant(given, True))  # a condition retains less than `True`
            if last_name(node) in ("detach", "detach_", "item") or switches_grad_off(node):
                yield "stop"
