"""Small questions about a syntax tree, and what PyTorch's spellings mean."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.places import Frame, Stack
from gradwhy.source.files import Function, SourceFile, load

Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

DETACHING = frozenset({"detach", "detach_", "item", "tolist", "numpy"})
DISCRETE = frozenset(
    {"argmax", "argmin", "argsort", "long", "int", "bool", "gt", "ge", "lt", "le", "eq", "ne", "sample", "multinomial"}
)
REBUILDING = frozenset({"tensor", "Tensor", "FloatTensor", "DoubleTensor", "new_tensor", "from_numpy", "Variable"})
SHAPE_ONLY = frozenset(
    {"shape", "size", "dim", "ndim", "numel", "device", "dtype", "len", "range", "isinstance", "requires_grad"}
    | {"zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"}
    | {"new_zeros", "new_ones", "new_empty", "new_full"}
)
FILLING = frozenset({"append", "appendleft", "extend", "insert", "add", "put", "update", "setdefault"})
_NOT_WRITES = frozenset({"detach_", "requires_grad_", "share_memory_", "rename_"})


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, `a.b.c(...)` and `c`."""
    if isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((item.value for item in call.keywords if item.arg == name), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def is_literal(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def without_subscripts(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    return node


def is_write_name(name: str) -> bool:
    """PyTorch ends the name of every in-place operation in one underscore."""
    return name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES


def writes_in_place(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and (
        is_write_name(last_name(node))
        or keyword(node, "out") is not None
        or is_constant(keyword(node, "inplace"), True)
    )


def drops_graph(node: ast.AST) -> bool:
    """Whether an expression certainly has no graph, whatever its operands have."""
    if isinstance(node, ast.Call):
        name = last_name(node)
        builtin = isinstance(node.func, ast.Name) and name in ("float", "str", "round", "print", "format")
        return builtin or name in DETACHING or name in DISCRETE or name in SHAPE_ONLY
    if isinstance(node, ast.Attribute):
        return node.attr == "data" or node.attr in SHAPE_ONLY
    return isinstance(node, ast.Compare | ast.JoinedStr)


def live_parts(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression whose graph may reach its value."""
    pending = [node]
    while pending:
        part = pending.pop()
        if not drops_graph(part):
            yield part
            pending.extend(ast.iter_child_nodes(part))


def targets_of(statement: ast.AST) -> list[ast.expr]:
    """What a statement assigns to, with tuples flattened."""
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For | ast.comprehension):
        pending = [statement.target]
    else:
        return []
    found: list[ast.expr] = []
    while pending:
        target = pending.pop(0)
        if isinstance(target, ast.Tuple | ast.List):
            pending[:0] = target.elts
        else:
            found.append(target)
    return found


def switches_grad_off(node: ast.AST) -> bool:
    name = last_name(node)
    arguments = [*node.args, *(item.value for item in node.keywords)] if isinstance(node, ast.Call) else []
    if name == "set_grad_enabled":
        return bool(arguments) and is_constant(arguments[0], False)
    return name in ("no_grad", "inference_mode") and not arguments


def no_grad_around(file: SourceFile, node: ast.AST) -> ast.expr | None:
    """The `no_grad` of the `with` block or decorator that covers a node."""
    for outer in file.ancestors(node):
        if isinstance(outer, ast.With):
            for item in outer.items:
                if last_name(item.context_expr) == "enable_grad":
                    return None
                if switches_grad_off(item.context_expr):
                    return item.context_expr
        elif isinstance(outer, Function):
            return next((item for item in outer.decorator_list if switches_grad_off(item)), None)
    return None


def loops_around(file: SourceFile, node: ast.AST) -> list[ast.AST]:
    """The loops of its own function that repeat a node, outermost first."""
    found: list[ast.AST] = []
    for outer in file.ancestors(node):
        if isinstance(outer, Function):
            break
        if isinstance(outer, Loop | Comprehension) and node is not getattr(outer, "iter", None):
            found.insert(0, outer)
        node = outer
    return found


def running_loops(stack: Stack) -> list[tuple[Stack, ast.AST]]:
    """Every loop that a call stack is inside, outermost first, each with the calls that led to it."""
    found: list[tuple[Stack, ast.AST]] = []
    for depth, frame in enumerate(stack):
        file = load(frame.file)
        node = file.expression_at(frame) or file.statement_at(frame)
        if node is not None:
            found += [(stack[:depth], loop) for loop in loops_around(file, node)]
    return found


def call_at(frame: Frame, *names: str) -> ast.Call | None:
    """The call that a frame is executing. Without columns, `names` choose among those on the line."""
    calls = [node for node in load(frame.file).expressions_at(frame) if isinstance(node, ast.Call)]
    return next((call for call in calls if last_name(call) in names), calls[0] if calls else None)


def brief(node: ast.AST, limit: int = 60) -> str:
    text = ast.unparse(node).split("\n")[0]
    return text if len(text) <= limit else text[: limit - 3] + "..."


def parameters_of(function: Function, call: ast.Call) -> dict[str, ast.expr]:
    """Which argument each parameter gets in a call."""
    names = [item.arg for item in (*function.args.posonlyargs, *function.args.args)]
    if names[:1] in (["self"], ["cls"], ["ctx"]):
        names = names[1:]
    bound = {item.arg: item.value for item in call.keywords if item.arg}
    for position, argument in enumerate(call.args):
        if isinstance(argument, ast.Starred):
            bound |= {name: argument.value for name in names[position:] if name not in bound}
            break
        if position < len(names):
            bound[names[position]] = argument
    if function.args.vararg and len(call.args) > len(names):
        bound[function.args.vararg.arg] = ast.Tuple(call.args[len(names) :], ast.Load())
    return bound
