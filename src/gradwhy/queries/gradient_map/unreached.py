"""Why no gradient reaches a parameter: it is frozen, cut off, or not used."""

from __future__ import annotations

import ast

from gradwhy.model.gradient_map import Cause
from gradwhy.queries.freezes import freezes_in_source
from gradwhy.queries.gradient_map.cut_search import CutSearch
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.present import Present
from gradwhy.queries.parameters import creation_of
from gradwhy.queries.spelling import switch_over
from gradwhy.source.files import Function
from gradwhy.source.resolver import own_parameter
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame, Site


def frozen(leaf: Leaf, places: Places, otherwise: Frame) -> Cause:
    site, source = leaf.frozen_at, places.source
    if site is None or not site.stack:
        lines = freezes_in_source(source)
        if len(lines) == 1:
            return places.cause(lines[0], "frozen before gradwhy began to watch, on {line} as far as the source shows")
        return Cause(otherwise, "frozen before gradwhy began to watch")
    call = call_at(source, site.frame) if site.library else None
    if call is not None and last_name(call) not in ("requires_grad_", "Parameter"):
        name = brief(call.func, 40)
        return places.cause(site.frame, f"frozen on {{line}}, {'in a copy made ' * ('copy' in site.via)}by `{name}()`")
    caller = f", called from {places.line(site.stack[-2])}" if _is_helper(source, site) else ""
    return Cause(site.frame, f"frozen on {places.line(site.frame)}{caller}")


def _is_helper(source: Workspace, site: Site) -> bool:
    """Whether a function freezes whatever it is given."""
    file = source.file(site.frame.file)
    statement = file.statement_at(site.frame)
    function = statement and file.scope_of(statement)
    if len(site.stack) < 2 or not isinstance(function, Function) or function.name == "__init__":
        return False
    given = {node.arg for node in function.args.args if node is not own_parameter(file, function)}
    around = [outer.iter for outer in file.ancestors(statement) if isinstance(outer, ast.For)]  # type: ignore[arg-type]
    return any(last_name(node) in given for part in (statement, *around) for node in ast.walk(part))  # type: ignore[arg-type]


def without_gradient(leaf: Leaf, present: Present, search: CutSearch, places: Places, saw_calls: bool) -> Cause:
    """The words after "no gradient:". `saw_calls`: no call of a module in those passes can have been missed."""
    if failed := present.tally.failed_call_to(leaf):
        return places.cause(failed.frame, "the backward pass on {line}, which leads to it, failed")
    for call in present.calls:
        if leaf in call.left_out:
            return places.cause(call.backward.site.frame, "the call on {line} does not have it among its inputs")
    ran, idly = present.layer_call(leaf, "with-grad"), present.layer_call(leaf, "without-grad")
    if cut := search.before(leaf):
        return cut
    if idly and not ran:
        off = switch_over(places.source, idly.site.stack, None)
        if off and (node := places.source.file(off.file).node_at(off)):
            return places.cause(off, f"{places.spelled(off, node)} on {{line}}")
        return places.cause(idly.site.frame, "it runs with gradients off, on {line}")
    if ran is not None and ran.site.stack:
        return places.cause(ran.site.frame, "its module is called on {line}, but no loss depends on it")
    made = creation_of(places.source, leaf)
    what = "never called in these steps" if saw_calls and leaf.in_module and not leaf.calls else "no loss depends on it"
    if leaf.made_after >= present.calls[-1].backward.tick:
        what = "it is newer than the last measured backward pass"
    if made is None:
        return Cause(present.calls[-1].backward.site.frame, what)
    return places.cause(made.frame, f"{what}; it is made on {{line}}")
