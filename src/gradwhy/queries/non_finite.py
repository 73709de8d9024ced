"""The evidence on a NaN or an infinity: what to blame for it, in the user's own lines and names."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.queries.operations import expression_of, is_spelled_out
from gradwhy.queries.parameters import ParameterNames, creation_of, leaf_name, making_of, names_of
from gradwhy.queries.run import Queries
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import all_stores, library_name, stores_in
from gradwhy.source.stacks import outside_models
from gradwhy.source.syntax import brief, last_name, targets_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.leaves import Optimizer
from gradwhy.trace.nan_origins import Fate, Limit, Named, NanOrigin, NotFinite, Origin, Sample
from gradwhy.trace.places import Frame, Site

FIGURE = Figure(
    (
        ("made", "update", "reaches the weights"),
        ("source", "update", "reaches the weights"),
        ("made", "backward", "reaches the loss"),
        ("source", "used", "enters the graph"),
        ("created", "backward", "reaches the loss"),
        ("backward", "update", "is applied"),
    )
)
AT_THE_UPDATE = ("diverged", "update", "another-rank")  # the origins for which no operation is to blame
_GROWTH, _VAST_GROWTH = 1e3, 1e12  # of a loss that diverges: over its recent values, or slowly over its first
_SHOWN = 4  # losses
_SUSPECTS = 3
_STEEP_CALLS = ("log", "log2", "log10", "sqrt", "rsqrt", "std", "exp", "acos", "arccos")
_MOVES = frozenset("to cuda cpu float half double contiguous view reshape flatten unsqueeze squeeze".split())


class NonFiniteWeights(Evidence):
    origin: Origin | Literal["diverged"]
    in_backward: bool
    kind: str  # of the node
    cause: Occurrence
    born: Occurrence | None  # the operation, or the one that took the data
    library: Frame | None  # where that ran, if not in the user's code
    is_derived: bool
    got: Sample | None
    gave: Sample | None
    slope: Sample | None
    limit: Limit | None
    since: Occurrence | None
    until: Occurrence | None
    mask: Occurrence | None
    variable: str | None
    suspects: tuple[str, ...]  # tensors without a graph that are not finite either
    data: Occurrence | None  # the operand that brought it
    entry: Occurrence | None  # where its variable was given it
    fate: Fate
    step: int
    loss: float | None
    is_scaled: bool
    growth: tuple[tuple[int, float], ...]
    backward: Occurrence | None
    update: Occurrence | None
    optimizer: Occurrence | None
    spoiled: ParameterNames
    first_spoiled: tuple[str, Sample] | None
    is_all_spoiled: bool  # every value of each
    lost: int
    applied: int
    crash: Occurrence | None

    @property
    def has_float16_weights(self) -> bool:
        return self.first_spoiled is not None and self.first_spoiled[1].precision == "float16"

    @property
    def allowed_changes(self) -> AllowedChanges:
        is_guard = self.origin != "parameter"
        return AllowedChanges(changes_values=True, adds_gradients=True, keeps_first_loss=is_guard, bad_step=self.step)


def non_finite_in(event: Event, run: Queries, in_backward: bool) -> NonFiniteWeights | None:
    """The evidence that an event brings on a value that was born in the backward pass, or in the forward pass."""
    trouble = event.trouble if isinstance(event, Crash) else event if isinstance(event, NotFinite) else None
    if trouble is None or trouble.nan_origin.in_backward != in_backward:
        return None
    nan_origin, leaves = trouble.nan_origin, [leaf for leaf, _ in trouble.spoiled]
    run.recording.find_names([*leaves, *filter(None, [nan_origin.leaf])])
    source, step, growth = run.source, trouble.step, _growth(trouble)
    origin: Origin | Literal["diverged"] = "diverged" if growth else nan_origin.origin
    born, backward = _at(nan_origin.site, step), _at(trouble.backward, step)
    update = _at(trouble.update.site, trouble.update.step) if trouble.update else None
    optimizer = making_of(_users_own(trouble))
    crash = Occurrence.at(event.site, event.step) if isinstance(event, Crash) else None
    until, since, variable = _at(nan_origin.until, step), _at(nan_origin.since, step), None
    data = entry = None
    cause = born or until or backward or since or crash
    if origin in AT_THE_UPDATE:
        is_hidden = update is not None and backward is not None and update.frame == backward.frame  # by a framework
        cause = (optimizer if is_hidden else update) or optimizer or update or backward or cause
    elif origin == "parameter" and nan_origin.leaf is not None:
        cause, variable = creation_of(source, nan_origin.leaf) or cause, nan_origin.leaf.name
    elif origin == "data":
        data = _operand(source, nan_origin)
        written = data and source.file(data.frame.file).node_at(data.frame)
        variable = brief(written, 40) if written else next((named.expression for named in nan_origin.variables), None)
        is_named = [named for named in nan_origin.variables if named.expression == variable]
        entry = next((_entry_of(source, named, backward or crash) for named in is_named), None)
        born = born and born._replace(frame=outside_models(born.stack) if born.stack and not data else born.frame)
        cause = entry if entry and (born is None or _computes(source, entry)) else born or cause
    assert cause is not None
    return NonFiniteWeights(
        origin,
        in_backward,
        nan_origin.kind,
        cause,
        born,
        nan_origin.site.library if nan_origin.site else None,
        nan_origin.is_derived,
        nan_origin.got,
        nan_origin.gave,
        nan_origin.slope,
        None if growth else nan_origin.limit,
        since,
        until,
        _at(nan_origin.mask, step),
        variable,
        tuple(named.expression for named in nan_origin.variables[:_SUSPECTS] if origin == "unseen"),
        data,
        entry,
        trouble.fate,
        step,
        trouble.loss,
        trouble.is_scaled,
        growth,
        backward,
        update,
        optimizer,
        names_of(leaves),
        min(((leaf_name(leaf), bad) for leaf, bad in trouble.spoiled), default=None),
        all(bad.some == bad.total for _, bad in trouble.spoiled),
        trouble.lost,
        trouble.applied,
        crash,
    )


def _at(site: Site | None, step: int | None) -> Occurrence | None:
    return Occurrence.at(site, step) if site else None


def _users_own(trouble: NotFinite) -> Optimizer | None:
    """Frameworks wrap the user's optimizer in one of their own."""
    holders = (other for leaf, _ in trouble.spoiled for other in reversed(leaf.optimizers))
    return next((one for one in (trouble.optimizer, *holders) if one and one.site and one.site.stack), None)


def _growth(trouble: NotFinite) -> tuple[tuple[int, float], ...]:
    """A few losses that show the training to have diverged; none if it has not."""
    losses = trouble.losses
    if len(losses) < 2 or _has_a_cause_of_its_own(trouble.nan_origin):
        return ()
    first, last = abs(losses[0][1]), abs(losses[-1][1])
    usual = max(first, sorted(abs(value) for _, value in losses)[(len(losses) - 1) // 2])
    if not last or not (last >= _GROWTH * usual or last >= _VAST_GROWTH * max(first, 1 / _VAST_GROWTH**0.5)):
        return ()
    calm = max(at for at, (_, value) in enumerate(losses[:-1]) if abs(value) <= 10 * first)
    return tuple(dict.fromkeys(losses[calm + (len(losses) - 1 - calm) * at // (_SHOWN - 1)] for at in range(_SHOWN)))


def _has_a_cause_of_its_own(nan_origin: NanOrigin) -> bool:
    return nan_origin.origin in ("data", "empty", "one-value", "masked-row", "parameter")


def _operand(source: Workspace, nan_origin: NanOrigin) -> Occurrence | None:
    """The data as it is written, where the user's own line took it."""
    if (
        nan_origin.site is None
        or nan_origin.position is None
        or not is_spelled_out(source, nan_origin.site.frame, nan_origin.kind)
    ):
        return None
    file, node = source.file(nan_origin.site.frame.file), expression_of(source, nan_origin.site.frame, nan_origin.kind)
    operands = [node.left, node.right] if isinstance(node, ast.BinOp) else []
    if isinstance(node, ast.Call) and library_name(file, node):
        operands = node.args
    return (
        Occurrence(file.frame_of(operands[nan_origin.position]), nan_origin.site.stack) if len(operands) == 2 else None
    )


def _computes(source: Workspace, entry: Occurrence) -> bool:
    """Whether a statement does arithmetic that can fail, and does not merely hand data on."""
    statement = source.statement_at(entry.frame)
    return statement is not None and any(map(may_fail, own_expressions(statement)))


def may_fail(node: ast.expr) -> bool:
    divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant)
    return divides or (isinstance(node, ast.Call) and last_name(node) in _STEEP_CALLS)


def _entry_of(source: Workspace, named: Named, running: Occurrence | None) -> Occurrence | None:
    """The statement that gave a variable its values, looking through mere moves and casts."""
    if named.scope is None:
        found = [store.frame for store in all_stores(source) if last_name(store.variable) == named.name]
        return Occurrence(found[0]) if len(found) == 1 else None
    scope, file = named.scope, source.file(named.scope.file)
    on_stack = (frame for frame in (running.stack if running else ()) if frame[::2] == scope[::2])
    line = scope.line or next((frame.line for frame in on_stack), len(file.lines))
    here = file.statement_at(scope._replace(line=line))
    block = file.tree if scope.function == "<module>" or here is None else file.scope_of(here)
    bindings = (t for s in file.statements_in(block) if s.lineno <= line for t in _bound(file, s, named.name))
    target = max(bindings, key=lambda node: node.lineno, default=None)
    return None if target is None else Occurrence(file.frame_of(target))


def _bound(file: SourceFile, statement: ast.stmt, name: str) -> Iterator[ast.expr]:
    if isinstance(statement, ast.For):
        yield from (target for target in targets_of(statement) if last_name(target) == name)
    for store in stores_in(file, statement) if not isinstance(statement, ast.For) else ():
        value = store.value
        while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and last_name(value) in _MOVES:
            value = value.func.value
        if last_name(store.variable) == name and not (isinstance(value, ast.Name) and value.id == name):
            yield store.variable
