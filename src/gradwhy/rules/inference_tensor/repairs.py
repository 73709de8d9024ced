"""Make the tensor outside inference mode, or use a copy of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.inference_tensor.rule import FromInference
from gradwhy.source import edits
from gradwhy.source.resolver import feeding, written_by
from gradwhy.source.stacks import innermost
from gradwhy.source.syntax import block_of, brief
from gradwhy.source.workspace import Workspace

_ORDINARY = "it is then an ordinary tensor, with the same values"


def candidates(evidence: FromInference, source: Workspace) -> Ideas:
    ways = _without_grad(source, evidence), _cached_outside(source, evidence), _cloned(source, evidence)
    words = Help("make it under `torch.no_grad()`, or use a `.clone()` that is made outside the mode", effect=_ORDINARY)
    return independently(*(spelled("ordinary", way, _ORDINARY) for way in ways), in_words("ordinary", words))


def _without_grad(source: Workspace, evidence: FromInference) -> Iterator[Spelling]:
    if evidence.mode is not None:
        file = source.file(evidence.mode.frame.file)
        if (node := file.node_at(evidence.mode.frame)) is not None:
            name, imports = edits.torch_name(file, "no_grad")
            yield Spelling(f"use `no_grad` on line {node.lineno}", [edits.replace(file, node, f"{name}()"), *imports])


def _cached_outside(source: Workspace, evidence: FromInference) -> Iterator[Spelling]:
    """The way to fill a cache with ordinary tensors, whichever mode its first caller is in."""
    place = innermost(source, (evidence.made.frame,)) if evidence.made and not evidence.mode else None
    if place is not None:
        file, statement = place
        block = block_of(file, statement)
        first = next(one for one in feeding(file, statement) if one in block)
        name, imports = edits.torch_name(file, "inference_mode")
        change = edits.enclose(file, block[block.index(first) : block.index(statement) + 1], f"with {name}(False):")
        is_guess = not isinstance(file.parents[statement], ast.If)  # else it runs in training too
        yield Spelling(f"leave inference mode for line {statement.lineno}", [change, *imports], is_guess)


def _cloned(source: Workspace, evidence: FromInference) -> Iterator[Spelling]:
    place = innermost(source, (evidence.used.frame,))
    node = place[0].node_at(evidence.operand) if place and evidence.operand else None
    if place is None or node is None:
        return
    file, statement = place
    if isinstance(user := file.parents[node], ast.Call) and user.func is node:
        node = getattr(node, "value", node)
    name = ast.unparse(node)
    if evidence.is_saved:
        yield Spelling(f"use a copy of `{brief(node, 40)}` on line {node.lineno}", edits.call_on(file, node, "clone()"))
    elif isinstance(node, ast.Name | ast.Attribute):
        code = [f"if {name}.is_inference():", f"{edits.one_level(file)}{name} = {name}.clone()"]
        is_guess = written_by(file, statement) is None
        yield Spelling(
            f"let line {node.lineno} change a copy of `{name}`", [edits.insert_before(file, statement, code)], is_guess
        )
