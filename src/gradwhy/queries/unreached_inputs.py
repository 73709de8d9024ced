"""Why the output of a `grad()` call does not lead to one of its inputs."""

from __future__ import annotations

import ast
import re

from gradwhy.queries.cuts import Suspect, cut_at, suspects_of
from gradwhy.source.files import Function
from gradwhy.source.resolver import Origin, origin_at, origins_behind
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash
from gradwhy.trace.facts import Cut, Offender
from gradwhy.trace.places import Site

_MOST_EXPRESSIONS = 2000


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


def cut_before_an_input(source: Workspace, crash: Crash) -> Suspect | None:
    """The cut on the way to the output that is known to have had one of the unreached inputs behind it."""
    roots = crash.graph.roots if crash.graph else ()
    newest = max((root.sequence for root in roots), default=-1)
    offenders = [one for one in crash.offenders if one.requires_grad and not (one.node and one.node.sequence > newest)]
    cuts = [cut for cut in crash.history.cuts if cut.times or cut.leaves]
    for suspect in suspects_of(source, crash.site, cuts) if offenders else ():
        cut = cut_at(cuts, suspect.file, suspect.node)
        if cut is not None and any(_lies_behind(offender, cut) for offender in offenders):
            return suspect
        if cut is not None or suspect.kind == "no_grad":
            if any(_is_read_by(source, crash, suspect, offender) for offender in offenders):
                return suspect
    return None


def _lies_behind(offender: Offender, cut: Cut) -> bool:
    return offender.leaf in cut.leaves or (offender.leaf is not None and 0 != offender.address == cut.address)


def _is_read_by(source: Workspace, crash: Crash, suspect: Suspect, offender: Offender) -> bool:
    """Whether the source computes what is cut from the very variable that the call asks about."""
    starts = [Origin(suspect.file, node, ()) for node in _computed_under(suspect)]
    behind = [origin.node for origin in origins_behind(starts, _MOST_EXPRESSIONS)]
    if offender.leaf is not None and offender.leaf.is_parameter:  # an observed cut knows its parameters
        modules = set(re.findall(r"\w+", offender.leaf.name or "")[:-1])
        calls = (node for origin in starts for node in ast.walk(origin.node) if isinstance(node, ast.Call))
        return suspect.kind == "no_grad" and any(last_name(call) in modules for call in calls)
    asked = spelling_of(inputs_of(source, crash.site), offender, len(crash.inputs))
    if not isinstance(asked, ast.Name | ast.Attribute):
        return False
    definitions = origins_behind(
        [origin_at(source, crash.site.stack, asked)], 32, lambda o: isinstance(o.node, ast.Name | ast.Attribute)
    )
    return any(origin.node in behind for origin in definitions)


def _computed_under(suspect: Suspect) -> list[ast.expr]:
    if suspect.kind != "no_grad":
        return [suspect.node]
    block = suspect.file.parents[suspect.node]
    block = block if isinstance(block, Function) else suspect.file.parents[block]
    values = (getattr(node, "value", None) for node in ast.walk(block) if isinstance(node, ast.stmt))
    return [value for value in values if isinstance(value, ast.expr)]
