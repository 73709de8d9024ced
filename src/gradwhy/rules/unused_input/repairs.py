"""Ask about the tensor that was used, have it require a gradient in time, or let an unused one have zeros."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.expressions import definition
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.operations import Gives, giving
from gradwhy.queries.unreached_inputs import inputs_of
from gradwhy.rules.unused_input.rule import UnusedInputs
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import arguments_of, binds, feeding, library_name, reads, stores_in
from gradwhy.source.stacks import call_at, innermost, statements_on
from gradwhy.source.syntax import brief, is_constant, last_name, targets_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Site

_REARRANGING = giving(Gives.VIEW) - {"expand", "expand_as"} | {"reshape", "flatten"}
_COPYING = giving(Gives.CONVERTED) | {"clone", "contiguous"}
_IF_UNUSED = "if it is meant to be unused"


def candidates(evidence: UnusedInputs, source: Workspace) -> Ideas:
    file, call = source.file(evidence.call.frame.file), call_at(source, evidence.call.frame, "grad")
    if call is None or last_name(call) != "grad":
        return in_words("ask", Help("ask only about tensors that require a gradient, and that the output depends on"))
    node = file.node_at(evidence.spelled) if evidence.spelled else None
    if evidence.reason == "branches-off":
        words = Help("ask about the very tensor that the forward pass was given; keep it in a variable for that")
        ways = _about_the_whole(file, call, node, evidence.position) if node else ()
        return independently(
            spelled("whole", ways, "the output was computed from that tensor"), in_words("whole", words)
        )
    if evidence.reason == "computed":
        words = Help("if the output should depend on it, give that very tensor to the forward pass")
        return independently(in_words("use", words), _zeros(file, call, on_request=True))
    if evidence.parameters.each and evidence.reason == "needs-none":
        words = Help("leave the frozen ones out, also of whatever is paired with the gradients")
        return independently(_trainable_only(source, evidence, file, call), in_words("filter", words))
    if evidence.parameters.each:
        return _for_parameters(source, evidence, file, call)
    words = Help("have it require a gradient before the forward pass, and give that very tensor to the model")
    ways = _required_in_time(source, evidence, node) if node else ()
    return independently(
        spelled("require", ways, "the forward pass then records its path"),
        in_words("require", words),
        _zeros(file, call, on_request=True) if evidence.reason == "apart" else (),
    )


def _about_the_whole(file: SourceFile, call: ast.Call, node: ast.expr, position: int) -> Iterator[Spelling]:
    """The way to write `grad(y, x)[0][:, 0]` for `grad(y, x[:, 0])[0]`."""
    derived = base = definition(file, node)
    keeps_shape = True
    while isinstance(base, ast.Subscript) or (
        isinstance(base, ast.Call) and last_name(base) in _REARRANGING | _COPYING
    ):
        keeps_shape &= last_name(base) in _COPYING
        inner = base.value if isinstance(base, ast.Subscript) else getattr(base.func, "value", None)
        if inner is None or library_name(file, base):
            return
        base = inner
    if base is derived or not isinstance(base, ast.Name | ast.Attribute):
        return
    whole = edits.text_of(file, base)
    tail = "" if keeps_shape else edits.text_of(file, derived).removeprefix(whole)
    rest = _on_the_result(file, call, position, tail) if tail else []
    yield Spelling(f"ask about `{whole}` itself on line {node.lineno}", [edits.replace(file, node, whole), *rest])


def _on_the_result(file: SourceFile, call: ast.Call, position: int, tail: str) -> list[Edit]:
    user = file.parents[call]
    if isinstance(user, ast.Subscript) and getattr(user.slice, "value", None) == position:
        return edits.surround(file, user, "", tail)
    if isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Tuple | ast.List):
        name = ast.unparse(targets_of(user)[position])
        return [edits.insert_after(file, user, [f"{name} = {name}{tail}"])]
    return [edits.UNSUITABLE]


def _required_in_time(source: Workspace, evidence: UnusedInputs, node: ast.expr) -> Iterator[Spelling]:
    """Ways to set the flag before the forward pass, in this function or in the caller that ran that pass."""
    stack, output = calls_to(evidence.call), _output_of(source, evidence)
    for depth in reversed(range(len(stack))):
        place = innermost(source, (stack[depth],))
        if place is None or output is None or not isinstance(node, ast.Name | ast.Attribute):
            return
        (file, statement), name = place, ast.unparse(node)
        wanted = reads(file, output)
        chain = [one for one in feeding(file, statement)[:-1] if not _sets_the_flag(one)]
        since = max((one.lineno for one in chain if name in binds(file, one)), default=0)
        users = [one for one in chain if one.lineno > since and name in reads(file, one)]
        if users or name in wanted:
            first = users[0] if users else statement
            late = [s for s in file.statements_in(file.scope_of(first)) if first.lineno < s.lineno < statement.lineno]
            gone = [edits.remove(file, one) for one in late if _sets_the_flag(one) and name in reads(file, one)]
            change = edits.insert_before(file, first, [f"{name}.requires_grad_()"])
            yield Spelling(f"have `{name}` require a gradient before line {first.lineno}", [change, *gone])
            return
        scope, caller = file.scope_of(statement), call_at(source, stack[depth - 1]) if depth else None
        given = arguments_of(file, scope, caller) if caller and isinstance(scope, Function) else {}
        outputs = [value for parameter, value in given.items() if parameter != name and parameter in wanted]
        if name not in given or not outputs:
            return
        node, output = given[name], outputs[0]


def _output_of(source: Workspace, evidence: UnusedInputs) -> ast.expr | None:
    call = call_at(source, evidence.call.frame, "grad")
    given = [*call.args, *(item.value for item in call.keywords if item.arg == "outputs")] if call else []
    return given[0] if given else None


def _sets_the_flag(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return last_name(statement.targets[0]) == "requires_grad" and is_constant(statement.value, True)
    return isinstance(statement, ast.Expr) and last_name(statement.value) == "requires_grad_"


def _trainable_only(source: Workspace, evidence: UnusedInputs, file: SourceFile, call: ast.Call) -> Ideas:
    """The candidate that filters the collection itself, so that what is paired with the gradients stays in step."""
    if (inputs := inputs_of(source, Site(calls_to(evidence.call)))) is None:
        return
    items = _unlisted(definition(file, inputs))
    if isinstance(items, ast.Call) and last_name(items) == "values" and isinstance(items.func, ast.Attribute):
        variable, filtered = items.func.value, definition(file, items.func.value)
        if not (isinstance(filtered, ast.Call) and last_name(filtered) in ("dict", "OrderedDict") and filtered.args):
            return
        code = f"{{name: p for name, p in {edits.text_of(file, filtered.args[0])} if p.requires_grad}}"
        is_guess = last_name(filtered.args[0]) != "named_parameters" or _looks_weights_up(file)
    else:
        variable, filtered, is_guess = inputs, definition(file, inputs), False
        code = f"[p for p in {edits.text_of(file, items)} if p.requires_grad]"
    if _stays_in_step(file, call, variable if variable is not filtered else None):
        title, change = f"leave the frozen ones out on line {filtered.lineno}", edits.replace(file, filtered, code)
        yield Candidate("filter", title, "", [change], is_guess=is_guess)


def _unlisted(node: ast.expr) -> ast.expr:
    return node.args[0] if isinstance(node, ast.Call) and last_name(node) in ("list", "tuple") and node.args else node


def _looks_weights_up(file: SourceFile) -> bool:
    """Whether the program may read a dict of weights by its keys. `functional_call` does without the missing ones."""
    return not any(isinstance(node, ast.Call) and last_name(node) == "functional_call" for node in file.parents)


def _stays_in_step(file: SourceFile, call: ast.Call, filtered: ast.expr | None) -> bool:
    """Whether the gradients are paired with nothing but the variable that is filtered."""
    statement = file.statement_of(call)
    results = {last_name(target) for target in targets_of(statement)}

    def is_the_result(node: ast.AST) -> bool:
        return node is call or (isinstance(node, ast.Name) and node.id in results)

    nodes = list(ast.walk(file.scope_of(call)))
    returned = (node.value for node in nodes if isinstance(node, ast.Return) and node.value)
    if any(is_the_result(part) for value in returned for part in getattr(value, "elts", [value])):
        return False
    pairings = (node.args for node in nodes if isinstance(node, ast.Call) and last_name(node) in ("zip", "enumerate"))
    for paired in (given for given in pairings if any(map(is_the_result, given))):
        others = [reads(file, one) for one in paired if not is_the_result(one)]
        if not others or not all(filtered and ast.unparse(filtered) in names for names in others):
            return False
    return True


def _for_parameters(source: Workspace, evidence: UnusedInputs, file: SourceFile, call: ast.Call) -> Ideas:
    """A layer that the source never calls may have been forgotten. One that it calls may serve another loss."""
    removals = list(_never_called(source, evidence))
    return independently(
        (
            Candidate(
                "remove",
                way.title,
                "the weights after it start from other random numbers",
                way.edits,
                _IF_UNUSED,
                on_request=True,
            )
            for way in removals
        ),
        _zeros(file, call, on_request=bool(removals)),
        in_words("use", Help("if the output should depend on it, call it in the forward pass")),
    )


def _never_called(source: Workspace, evidence: UnusedInputs) -> Iterator[Spelling]:
    for file, statement in list(statements_on(source, calls_to(evidence.made)))[:1]:
        stores = stores_in(file, statement)
        if len(stores) == 1 and isinstance(target := stores[0].target, ast.Attribute):
            nodes = (node for other in source.files for node in other.parents if node is not target)
            if not any(isinstance(node, ast.Attribute) and node.attr == target.attr for node in nodes):
                yield Spelling(f"remove `{brief(target)}`", [edits.remove(file, statement)])


def _zeros(file: SourceFile, call: ast.Call, on_request: bool) -> Ideas:
    changes = [edits.set_keyword(file, call, "materialize_grads", "True")]
    title, effect = f"pass `materialize_grads=True` on line {call.lineno}", "an input without a path then gets zeros"
    yield Candidate(
        "zeros", title, effect, changes, "if this output is not meant to depend on it", on_request=on_request
    )
