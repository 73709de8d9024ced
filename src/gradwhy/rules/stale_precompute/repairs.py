"""Compute the tensor anew each time, detach it, or make it the leaf."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.edits.detach import ADVANTAGE, detached_at_source
from gradwhy.edits.ideas import Ideas, as_guesses, in_words, independently, spelled
from gradwhy.edits.leaves import ASKS_FOR_A_LEAF, as_it_asks, started_anew
from gradwhy.edits.members import own_member_only
from gradwhy.edits.recompute import into_the_loop
from gradwhy.edits.retain import as_pytorch_advises
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.queries.reuse import Reuse
from gradwhy.rules.stale_precompute.casts import CachedCast
from gradwhy.rules.stale_precompute.rule import Precomputed
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import (
    Store,
    draws,
    early_return_of,
    is_cache,
    is_self,
    library_name,
    memoises,
    reads,
    stores_in,
)
from gradwhy.source.stacks import Located, innermost, statements_on
from gradwhy.source.syntax import brief, calls_in, is_simple, loops_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_FOLLOWS = "it then follows the weights as they change"
_CONSTANT = "it is then a constant, and trains nothing that computed it"


def _without_the_cache(evidence: CachedCast, source: Workspace) -> Ideas:
    file = source.file(evidence.block.file) if evidence.block else None
    block = file.node_at(evidence.block) if file and evidence.block else None
    if file is not None and isinstance(block, ast.Call):
        changes = [edits.set_keyword(file, block, "cache_enabled", "False")]
        yield Candidate("recompute", f"pass `cache_enabled=False` on line {block.lineno}", _FOLLOWS, changes)
    yield Candidate("block", "put only the forward pass and the loss of each step under `autocast`")


def candidates(evidence: Precomputed | CachedCast, source: Workspace) -> Ideas:
    if isinstance(evidence, CachedCast):
        return _without_the_cache(evidence, source)
    reuse, role = evidence.reuse, evidence.reuse.role
    advice, place = as_pytorch_advises(source, reuse.freed), innermost(source, (reuse.cause,))
    if place is None:
        return advice
    if reuse.holder and reuse.holder.library:
        words = Help("keep the cache for one step at a time", effect=_FOLLOWS)
        return independently(_block_in_each_step(reuse, *place), in_words("recompute", words), advice)
    name = f"`{reuse.variable}`" if reuse.variable else f"line {place[1].lineno}"
    made = calls_to(reuse.made or reuse.begun) or (reuse.cause,)
    places = list(dict.fromkeys([place, *statements_on(source, made)]))
    fresh = independently(
        _on_each_use(places, name), _in_each_step(reuse, places, name), in_words("recompute", _recompute(name))
    )
    constant = independently(_detached(source, reuse), in_words("detach", _freeze(name)))
    if not evidence.trained.each:
        learn = Help("if what computed it should learn, give that to the optimizer, and compute it inside the loop")
        ordered = [constant, in_words("learn", learn) if evidence.parameters.each else (), as_guesses(fresh)]
    elif role.is_constant or role.is_compared:
        ordered = [constant, as_guesses(fresh) if role.is_advantage or role.is_compared else fresh]
    else:
        ordered = [fresh, as_guesses(constant) if role.is_only_path else constant]
    members = own_member_only(source, calls_to(reuse.needed)) if role.is_trained and reuse.retained else independently()
    return independently(_as_leaf(evidence, *place), as_guesses(members), *ordered, advice)


def _block_in_each_step(reuse: Reuse, file: SourceFile, block: ast.stmt) -> Ideas:
    """The candidate that turns a `with` around the training loop inside out."""
    own = [statement for other, statement in statements_on(file.workspace, calls_to(reuse.needed)) if other is file]
    loops = [loop for statement in own for loop in loops_around(file, statement) if block in file.ancestors(loop)]
    loop = loops[-1] if loops else None
    if isinstance(block, ast.With) and isinstance(loop, ast.For | ast.While) and len(block.items) == 1:
        header = f"with {edits.text_of(file, block.items[0].context_expr)}:"
        changes = [edits.moved_inside(file, block, loop, header)]
        title = f"enter the block on line {block.lineno} in each step"
        yield Candidate("recompute", title, _FOLLOWS, changes)


def _as_leaf(evidence: Precomputed, file: SourceFile, statement: ast.stmt) -> Ideas:
    """Candidates that make a value such as `torch.randn(..., requires_grad=True) * 0.01` itself the leaf."""
    for store in stores_in(file, statement):
        ways = list(as_it_asks(file, store.value))
        if not evidence.parameters.each and not evidence.trained.each and _is_input(store):
            ways.append(started_anew(file, store.value))
        title = f"make `{brief(store.target)}` itself the leaf"
        yield from (Candidate("leaf", title, "gradients then end in it", way, grounds=ASKS_FOR_A_LEAF) for way in ways)


def _is_input(store: Store) -> bool:
    """Whether the program asks for the gradient of this variable."""
    name = ast.unparse(store.target)
    simple = ((s, reads(file, s)) for file in store.file.workspace.files for s in file.statements if is_simple(s))
    return any(f"{name}.grad" in read or (name in read and calls_in(s, "grad")) for s, read in simple)


def _detached(source: Workspace, reuse: Reuse) -> Ideas:
    tensor = reuse.holder.name if reuse.holder and reuse.holder.structure == "tensor" else None
    stacks = [calls_to(reuse.made), (reuse.cause,)]
    ways = (way for stack in stacks for way in detached_at_source(source, stack, tensor))
    when = "" if reuse.role.is_constant else "if it is meant to be a constant"
    yield from spelled("detach", islice(ways, 6), _CONSTANT, when, ADVANTAGE * reuse.role.is_advantage)


def _on_each_use(places: list[Located], name: str) -> Ideas:
    for place in places:
        for changes in _uncached(*place):
            yield Candidate("recompute", f"compute {name} anew on each use", _FOLLOWS, changes)


def _in_each_step(reuse: Reuse, places: list[Located], name: str) -> Ideas:
    for place in places:
        for changes in _refreshed(*place, calls_to(reuse.used)):
            yield Candidate("recompute", f"compute {name} anew in each call", _FOLLOWS, changes)
        for needed in (reuse.needed, reuse.used):
            for changes in into_the_loop(*place, calls_to(needed)):
                yield Candidate("recompute", f"compute {name} anew in each step", _FOLLOWS, changes)


def _refreshed(file: SourceFile, statement: ast.stmt, used: Stack) -> Iterator[list[Edit]]:
    """The way to store anew, in the method that needs it, an entry that `__init__` computes from its own attributes."""
    init, cls = file.scope_of(statement), file.class_of(statement)
    running = (file.scope_of(s) for other, s in statements_on(file.workspace, used) if other is file)
    methods = [scope for scope in running if cls and scope in cls.body and isinstance(scope, Function)]
    if not methods or not isinstance(init, Function) or init.name != "__init__" or statement not in init.body:
        return
    stores = [store for other in file.statements_in(init) for store in stores_in(file, other)]
    local = {a.arg for a in ast.walk(init.args) if isinstance(a, ast.arg)} | {ast.unparse(s.target) for s in stores}
    for store in (store for store in stores if store.statement is statement and store.fills and store.lasting):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and not is_self(file, node))
        is_last = all(other.statement.lineno <= statement.lineno for other in stores if other.appends)
        if is_last and all(name.id not in local for name in names) and not draws(file, statement):
            entry = ast.unparse(store.target) + "[-1]" * store.appends
            first = methods[-1].body[ast.get_docstring(methods[-1]) is not None]
            yield [edits.insert_before(file, first, [f"{entry} = {ast.unparse(store.value)}"])]


def _uncached(file: SourceFile, statement: ast.stmt) -> Iterator[list[Edit]]:
    scope = file.scope_of(statement)
    for decorator in scope.decorator_list if isinstance(scope, Function) else ():
        if library_name(file, decorator) == "functools.cached_property":
            yield [edits.replace(file, decorator, "property")]
        elif memoises(file, decorator):
            yield [edits.remove_line_of(file, decorator)]
    stores = [store for other in file.statements_in(scope) for store in stores_in(file, other)]
    yield from ([edits.remove(file, early)] for store in stores if (early := early_return_of(store)))
    guard = file.parents[statement]
    if isinstance(guard, ast.If) and not guard.orelse:
        if any(store.statement in guard.body and is_cache(store) for store in stores):
            yield [edits.lift_body(file, guard)]
    if isinstance(scope, Function) and scope.name == "__init__" and isinstance(statement, ast.Assign):
        yield from _as_property(file, scope, statement, stores)


def _as_property(file: SourceFile, init: Function, statement: ast.Assign, stores: list[Store]) -> Iterator[list[Edit]]:
    """Ways to compute on each use what `__init__` computes once from its own attributes."""
    target = statement.targets[0]
    if not (isinstance(target, ast.Attribute) and is_self(file, target.value)):
        return
    kept = {s.value.id: ast.unparse(s.target) for s in stores if isinstance(s.value, ast.Name) and s.lasting}
    local = {a.arg for a in ast.walk(init.args) if isinstance(a, ast.arg)} | {ast.unparse(s.target) for s in stores}
    names = [n for n in ast.walk(statement.value) if isinstance(n, ast.Name) and n.id in local and not is_self(file, n)]
    if any(name.id not in kept for name in names):
        return
    value = edits.rewritten(file, statement.value, [edits.replace(file, name, kept[name.id]) for name in names])
    uses = [
        (other, node)
        for other in file.workspace.files
        for node in other.parents
        if isinstance(node, ast.Attribute) and node.attr == target.attr and node is not target
    ]
    if value is None or any(isinstance(node.ctx, ast.Store) for _, node in uses):
        return
    if len(uses) == 1 and uses[0][0] is file and file.class_of(uses[0][1]) is file.class_of(init):
        spelled = value if isinstance(statement.value, ast.Call) else f"({value})"
        yield [edits.remove(file, statement), edits.replace(file, uses[0][1], spelled)]
    code = [
        "",
        "@property",
        f"def {target.attr}({ast.unparse(target.value)}):",
        f"{edits.one_level(file)}return {value}",
    ]
    yield [edits.remove(file, statement), edits.insert_after(file, init, code)]


def _recompute(name: str) -> Help:
    return Help(f"compute {name} inside the loop, in each step that uses it", effect=_FOLLOWS)


def _freeze(name: str) -> Help:
    return Help(f"if {name} is meant to be a constant, `.detach()` it", effect=_CONSTANT)
