"""Find where a value lost its graph: follow it back through the source, and hold that against the cuts that ran."""

from __future__ import annotations

import ast
import heapq
import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges
from gradwhy.operations import Gives, Trait, giving, having
from gradwhy.queries.losses import handed_to_frameworks
from gradwhy.queries.parameters import names_of
from gradwhy.source.files import SourceFile, span_of
from gradwhy.source.resolver import Origin, library_name, origin_at, origins_of
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import is_constant, is_literal, keyword, last_name
from gradwhy.source.torch_syntax import DETACHING, DISCRETE, REBUILDING, SHAPE_ONLY, no_grad_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Cut, CutKind
from gradwhy.trace.places import Frame, Site

_MOST_EXPRESSIONS = 3000
_MOST_RIVALS = 3
_WITH_INDICES = giving(Gives.WITH_INDICES)
_CONSTANTS = having(Trait.LITERAL)
_INTERCEPTED_METHODS = giving(Gives.DISCRETE) - having(Trait.OF_DISTRIBUTIONS)
_INTEGER_TYPE = re.compile(r"torch\.(u?int\d*|long|short|bool|(Long|Int|Short|Byte|Bool)Tensor)")
_WITHOUT_AUTOGRAD = ("numpy.", "math.")

_ATTRIBUTE_CUTS: dict[str, CutKind] = {"data": "detach", "indices": "discrete", "grad": "grad"}


class Suspect(NamedTuple):
    """An expression on the way to the loss whose value has no graph."""

    kind: CutKind
    file: SourceFile
    node: ast.expr
    distance: int = 0
    observed: bool = True  # this run saw a graph being cut here
    behind: Suspect | None = None  # the suspect that its value passes through on the way to the loss

    @property
    def frame(self) -> Frame:
        return self.file.frame_of(self.node)

    @property
    def only_decides(self) -> bool:
        """Whether its value reaches the loss through a hard decision, which no gradient would pass anyway."""
        return self.behind is not None and (self.behind.kind == "discrete" or self.behind.only_decides)


class BlamedCut(NamedTuple):
    """A suspect, as evidence keeps it."""

    kind: CutKind
    frame: Frame
    observed: bool
    parameters: tuple[str, ...] | None  # those with a name that the graph led to, where it was seen
    rebuilt: Frame | None  # a later line that makes a new tensor of the values
    rivals: tuple[Frame, ...] = ()  # other cuts of the same loss from trained weights; any one may be meant

    @property
    def allowed_changes(self) -> AllowedChanges:
        """No hard decision can be undone and leave the loss its value."""
        return AllowedChanges(adds_gradients=True, changes_values=self.kind == "discrete")


def blame(suspect: Suspect, cuts: Sequence[Cut], among: Sequence[Suspect] = ()) -> BlamedCut:
    cut, behind = cut_at(cuts, suspect.file, suspect.node), suspect.behind
    parameters = names_of([leaf for leaf in cut.leaves if leaf.name]).each if cut and cut.leaves else None
    rebuilt = behind.frame if behind is not None and behind.frame.line != suspect.frame.line else None
    others = (other for other in among if last_name(other.node) == "detach" and other.node is not suspect.node)
    rivals = tuple(other.frame for other in others if _cuts_off_trained_weights(other, cuts))
    return BlamedCut(suspect.kind, suspect.frame, suspect.observed, parameters, rebuilt, rivals[:_MOST_RIVALS])


def _cuts_off_trained_weights(suspect: Suspect, cuts: Sequence[Cut]) -> bool:
    cut = cut_at(cuts, suspect.file, suspect.node)
    return cut is not None and not (cut.spent or suspect.only_decides) and any(leaf.optimizers for leaf in cut.leaves)


def cut_at(cuts: Iterable[Cut], file: SourceFile, node: ast.expr) -> Cut | None:
    """The recorded cut that this expression made."""
    span = span_of(node)
    ends = {span[2:], span_of(node.func)[2:]} if isinstance(node, ast.Call) else {span[2:]}
    for cut in cuts:
        frame = cut.site.frame
        if frame.file != file.path:
            continue
        if frame.span is not None:
            if frame.span[2:] in ends:
                return cut
        elif span.line <= frame.line <= span.end_line and _is_spelled(cut, node):
            return cut
    return None


def _is_spelled(cut: Cut, node: ast.expr) -> bool:
    """Whether an expression has the name of a cut. Without columns, nothing else tells which of a line made it."""
    if cut.operation.startswith("__"):
        return isinstance(node, ast.Compare) != (cut.operation == "__float__")
    return cut.operation == last_name(node) or (cut.site.library is not None and last_name(node) == "state_dict")


def loss_of(source: Workspace, site: Site) -> ast.expr | None:
    """The expression that a backward call differentiates."""
    call = call_at(source, site.frame, "backward", "grad")
    if call is None:
        return None
    given = [*call.args, *(item.value for item in call.keywords if item.arg in ("tensors", "outputs", "loss"))]
    if isinstance(call.func, ast.Attribute) and call.func.attr == "backward" and not given:
        return call.func.value
    if isinstance(call.func, ast.Attribute) and call.func.attr == "backward" and _is_the_tensors_own(site):
        return call.func.value  # its argument is a gradient
    return given[0] if given and last_name(call) in ("backward", "grad", "manual_backward") else None


def _is_the_tensors_own(site: Site) -> bool:
    """Whether the user's line called `Tensor.backward` itself, and not a wrapper such as `accelerator.backward`."""
    return "tensor" in site.via


def suspects_of(source: Workspace, site: Site, cuts: Sequence[Cut]) -> list[Suspect]:
    """Every suspect that feeds the loss of a backward call, nearest first."""
    loss = loss_of(source, site) if site.stack else None
    if loss is None and "framework" in site.via:
        return [suspect for start in handed_to_frameworks(source) for suspect in suspects_behind(start, cuts)]
    return suspects_behind(origin_at(source, site.stack, loss), cuts) if loss else []


def suspects_behind(start: Origin, cuts: Sequence[Cut]) -> list[Suspect]:
    """Every suspect that feeds an expression, nearest first."""
    order = count()
    queue: list[tuple[int, int, Origin, Suspect | None]] = [(0, next(order), start, None)]
    seen: set[tuple[ast.expr, int | None]] = set()
    found: list[Suspect] = []
    while queue and len(seen) < _MOST_EXPRESSIONS:
        _, _, value, behind = heapq.heappop(queue)
        if (value.node, value.position) in seen:
            continue
        seen.add((value.node, value.position))
        if suspect := suspect_at(value, cuts, behind):
            behind = suspect
            found.append(suspect)
            if suspect.observed or suspect.kind in ("no_grad", "constant", "checkpoint"):
                continue
        for origin in origins_of(value):
            heapq.heappush(queue, (origin.distance, next(order), origin, behind))
    return found


def suspect_at(value: Origin, cuts: Sequence[Cut], behind: Suspect | None = None) -> Suspect | None:
    kind, where = _cut_made_by(value)
    observed = kind is not None and cut_at(cuts, value.file, where) is not None
    return Suspect(kind, value.file, where, value.distance, observed, behind) if kind else None


def _cut_made_by(value: Origin) -> tuple[CutKind | None, ast.expr]:
    node = value.node
    if isinstance(node, ast.Call | ast.BinOp) and last_name(node) not in SHAPE_ONLY:
        if off := no_grad_around(value.file, node):
            return "no_grad", off
    if isinstance(node, ast.Call):
        return _cut_of_call(value, node), node
    if isinstance(node, ast.Attribute):
        return _ATTRIBUTE_CUTS.get(node.attr), node
    return "discrete" if isinstance(node, ast.Compare) else None, node


def _cut_of_call(value: Origin, call: ast.Call) -> CutKind | None:
    full = library_name(value.file, call) or ""
    name = full.rpartition(".")[2] or last_name(call)
    returned = isinstance(value.file.parents.get(call), ast.Return | ast.IfExp | ast.Assign)
    if name in DETACHING - {"data"} or name == "state_dict" or (name == "float" and isinstance(call.func, ast.Name)):
        return "detach"
    if name in DISCRETE or (name in _WITH_INDICES and value.position == 1) or _casts_to_integers(value.file, call):
        return "discrete"
    if name in _CONSTANTS and returned and all(is_literal(argument) for argument in call.args):
        return "constant"
    if name in REBUILDING or full.startswith(_WITHOUT_AUTOGRAD):
        return "rebuild"
    if name == "checkpoint" and not is_constant(keyword(call, "use_reentrant"), False):
        return "checkpoint"
    if name == "grad" and len(call.args) + len(call.keywords) > 1:
        return None if is_constant(keyword(call, "create_graph"), True) else "grad"
    return None


def _casts_to_integers(file: SourceFile, call: ast.Call) -> bool:
    given = [*call.args, *(item.value for item in call.keywords)] if last_name(call) in ("to", "type") else []
    return any(_INTEGER_TYPE.fullmatch(library_name(file, argument) or "") for argument in given)


def likeliest(suspects: list[Suspect], in_window: bool) -> Suspect | None:
    """The nearest cut that was seen to lose a graph, or that no interceptor can see and has none such behind it."""
    explained = set()
    for suspect in suspects:
        outer = suspect.behind if suspect.observed or suspect.kind in ("no_grad", "checkpoint") else None
        while outer is not None:
            explained.add(outer.node)
            outer = outer.behind
    possible = [s for s in suspects if s.observed or (s.node not in explained and may_be_unseen(s, in_window))]
    doubt = {"constant": 6, "rebuild": 4, "discrete": 2, "no_grad": 2}
    return min(possible, key=lambda s: s.distance + (0 if s.observed else doubt.get(s.kind, 0)), default=None)


def may_be_unseen(suspect: Suspect, in_window: bool = True) -> bool:
    """Whether a suspect may have cut a graph unseen. In a window, tensor methods are intercepted."""
    node = suspect.node
    if not in_window and last_name(node) not in ("detach", "data"):
        return True
    if suspect.kind in ("detach", "grad") or isinstance(node, ast.Compare):
        return False
    if suspect.kind == "discrete" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_function = (library_name(suspect.file, node) or "").startswith("torch.")
        return is_function or node.func.attr not in _INTERCEPTED_METHODS
    return True
