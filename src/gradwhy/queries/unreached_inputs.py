"""Why the output of a `grad()` call does not lead to one of its inputs."""

from __future__ import annotations

import ast

from gradwhy.queries import calls
from gradwhy.queries.cuts import BlamedCut, Cuts
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash
from gradwhy.trace.facts import Offender
from gradwhy.trace.places import Site


def inputs_of(source: Workspace, site: Site) -> ast.expr | None:
    """What the user's own `grad()` call is asked about."""
    call = call_at(source, site.frame, "grad") if site.stack else None
    if call is None or last_name(call) != "grad":
        return None
    return call.args[1] if len(call.args) > 1 else keyword(call, "inputs")


def spelling_of(inputs: ast.expr | None, offender: Offender, count: int) -> ast.expr | None:
    """The expression for one input, where the call lists them or has only that one."""
    if isinstance(inputs, ast.List | ast.Tuple):
        is_plain = len(inputs.elts) == count and not any(isinstance(item, ast.Starred) for item in inputs.elts)
        return inputs.elts[offender.position] if is_plain else None
    return inputs if count == 1 else None


def cut_before_an_input(source: Workspace, crash: Crash) -> BlamedCut | None:
    """The cut on the way to the output that has one of the unreached inputs behind it."""
    if crash.graph is None or crash.graph.trace is None:
        return None
    cuts, asked = Cuts(source, crash.graph.trace), [one for one in crash.offenders if one.requires_grad]
    leaves = {one.leaf for one in asked if one.leaf}
    made = {one.node.call for one in asked if one.node and one.node.call}
    for cut in cuts.behind(cuts.trace.losses, through=True) if leaves or made else ():
        behind = calls.in_graph(cut.value.inputs)
        if any(value.leaf in leaves or (value.has_graph and value.call in made) for value in behind):
            return cuts.blame(cut)
    return None
