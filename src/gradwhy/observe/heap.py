"""Search the program's objects from its variables, without running any of its code."""

from __future__ import annotations

import dis
import functools
import gc
import re
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from gradwhy.hooks import function_mode
from gradwhy.hooks.torch_api import MODULE_TABLES
from gradwhy.source.ownership import cell_behind, is_users
from gradwhy.trace.places import Frame

if TYPE_CHECKING:
    from gradwhy.trace.measurements import Variable

_DEEPEST = 8
_MOST_OBJECTS = 200_000
_NAMES_A_VALUE = 4
_FIELDS = 32
_BINDING = ("STORE_", "UNPACK_", "EXTENDED_ARG")
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), range, types.BuiltinFunctionType})
_CACHED = type(functools.cache(len))
_NOTEBOOK_NAMES = re.compile(r"In|Out|_+|_\d+|_[odi]h|exit|quit|get_ipython")


class Link(NamedTuple):
    """One link in the chain of names that leads to an object."""

    parent: Link | None
    kind: str  # "local", "closure", "attribute", "item" or "field" (of a tuple)
    key: Any
    value: Any
    depth: int
    scope: Frame | None = None  # of a local in the user's code

    def chain(self) -> list[Link]:
        links: list[Link] = []
        link: Link | None = self
        while link is not None:
            links.insert(0, link)
            link = link.parent
        return links


def spell(links: list[Link]) -> str:
    text = ""
    for link in links:
        if link.kind in ("local", "closure"):
            text = link.key
        elif link.kind == "item" or not str(link.key).isidentifier():
            text += f"[{link.key}]" if link.kind != "item" and str(link.key).isdigit() else f"[{link.key!r}]"
        else:
            text += f".{link.key}"
    return text


def is_users_class(cls: type) -> bool:
    name = vars(cls).get("__module__")
    module = sys.modules.get(name) if isinstance(name, str) else None
    return name == "__main__" or _is_users_module(module)


def is_users_object(value: object) -> bool:
    return _is_users_module(value) or is_users_class(value if issubclass(type(value), type) else type(value))  # type: ignore[arg-type]


def users_files() -> list[str]:
    return [vars(module)["__file__"] for module in list(sys.modules.values()) if _is_users_module(module)]


def _is_users_module(module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return isinstance(file, str) and is_users(file)


def search(
    frame: types.FrameType | None, width: int, namespace: dict[str, Any] | None = None, lasting_first: bool = False
) -> Iterator[Link]:
    """Every object in reach, nearest first. Of a long container, only `width` items at each end.

    `lasting_first` prefers outer variables to a helper's parameters, and any to a loop's: those hold others later.
    """
    users, libraries = _variables(frame, namespace)
    passing: list[Link] = []
    if lasting_first:
        scopes, looped = list(dict.fromkeys(link.scope for link in users)), loop_variables(frame)
        users.sort(key=lambda link: -scopes.index(link.scope))
        passing = [link for link in users if (link.scope and link.scope.function, link.key) in looped]
        users = [link for link in users if (link.scope and link.scope.function, link.key) not in looped]
    visits: dict[int, int] = {}
    for roots in (users, passing, libraries):
        queue = deque(roots)
        while queue and len(visits) < _MOST_OBJECTS:
            link = queue.popleft()
            cls = type(link.value)
            if cls in _ATOMS:
                continue
            count = visits[id(link.value)] = visits.get(id(link.value), 0) + 1
            if count > (_NAMES_A_VALUE if issubclass(cls, torch.Tensor | tuple) and roots is users else 1):
                continue
            yield link
            if link.depth < _DEEPEST:
                queue.extend(Link(link, *inner, link.depth + 1) for inner in _links(link.value, width))


def in_library_stores() -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in the global dicts and lists of libraries, each with the name of its module."""
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and name != "__main__" and not _is_users_module(module):
            for store in [value for value in list(vars(module).values()) if type(value) in (dict, list)]:
                items = list(islice(store.values() if type(store) is dict else store, _FIELDS))
                yield from ((name, item) for item in items if issubclass(type(item), torch.Tensor))


def loop_variables(frame: types.FrameType | None) -> set[tuple[str, str]]:
    """Each with the name of its function."""
    found = set()
    while frame is not None:
        is_target = False
        for step in dis.get_instructions(frame.f_code) if is_users(frame.f_code.co_filename) else ():
            if is_target and step.opname.startswith("STORE_"):
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                found |= {(frame.f_code.co_name, name) for name in names[: step.opname.count("STORE")]}
            is_target = step.opname == "FOR_ITER" or (is_target and step.opname.startswith(_BINDING))
        frame = frame.f_back
    return found


def values_of(frame: types.FrameType, variables: Iterable[Variable]) -> Iterator[tuple[Variable, Any]]:
    """What these variables hold in a frame, where that can be told without running any code."""
    if not {"locals", "vars"}.isdisjoint(frame.f_code.co_names) and frame.f_code.co_name != "<module>":
        return  # before Python 3.13, a look would refresh the dict that the program got from that call
    local = frame.f_locals if frame.f_code.co_name == "<module>" else dict(_locals(frame))
    for variable in variables:
        value = local.get(variable[0], frame.f_globals.get(variable[0]))
        for attribute in variable[1:]:
            inside = () if type(value) in _ATOMS else _links(value, _FIELDS)
            value = next((item for _, key, item in inside if key == attribute), None)
        if value is not None:
            yield variable, value


def items_of(container: Any, width: int) -> list[tuple[Any, Any]]:
    return [(key, item) for kind, key, item in _links(container, width) if kind in ("item", "field")]


def _variables(frame: types.FrameType | None, namespace: dict[str, Any] | None) -> tuple[list[Link], list[Link]]:
    users: list[Link] = []
    libraries: list[Link] = []
    modules = {id(namespace): (namespace, None)} if namespace else {}
    while frame is not None:
        code = frame.f_code
        if function_mode.is_ours(code):
            pass
        elif is_users(code.co_filename):
            file, *_ = cell_behind(code) or (code.co_filename,)
            modules.setdefault(id(frame.f_globals), (frame.f_globals, Frame(file, 0)))  # type: ignore[arg-type]
            if code.co_name != "<module>":
                scope = Frame(file, frame.f_lineno, code.co_name)
                for name, value in _locals(frame):
                    users.append(Link(None, "closure" if name in code.co_freevars else "local", name, value, 0, scope))
        elif code.co_varnames[:1] == ("self",) and not frame.f_globals.get("__name__", "").startswith("gradwhy"):
            libraries += [Link(None, "local", name, value, 0) for name, value in _locals(frame) if name == "self"]
        frame = frame.f_back
    for names, scope in modules.values():  # type: ignore[assignment]
        users += [
            Link(None, "local", name, value, 0, scope or Frame("", 0))
            for name, value in list(names.items())
            if isinstance(name, str) and not name.startswith("__") and not _NOTEBOOK_NAMES.fullmatch(name)
        ]
    return users, libraries


def _locals(frame: types.FrameType) -> list[tuple[str, Any]]:
    values = frame.f_locals
    items = [(name, value) for name, value in values.items() if str(name).isidentifier()]
    code = frame.f_code
    # Before Python 3.13 this is a copy that the frame keeps, and it would keep the tensors alive.
    if sys.version_info < (3, 13) and code.co_flags & 1 and sys.getrefcount(values) <= 3 and not frame.f_trace:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            values.pop(name, None)
    return items


def _is_ours(cls: type) -> bool:
    """The program may hold its `watch()` block, through which all its tensors can be reached."""
    return str(vars(cls).get("__module__")).startswith("gradwhy.")


def _is_ipythons(cls: type) -> bool:
    """Its shell leads to every old result and traceback of the notebook."""
    shell = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return shell is not None and shell in cls.__mro__


def _ends(items: Iterable[Any], size: int, width: int) -> Iterator[tuple[int, Any]]:
    numbered = enumerate(items)
    return chain(islice(numbered, width), islice(numbered, max(0, size - 2 * width), None))


def _links(value: Any, width: int) -> list[tuple[str, Any, Any]]:
    cls = type(value)
    links: list[tuple[str, Any, Any]] = []
    if issubclass(cls, torch.Tensor | torch.optim.Optimizer) or _is_ours(cls) or _is_ipythons(cls):
        return links
    if issubclass(cls, dict):
        pairs = _ends(list(dict.items(value)), dict.__len__(value), width)
        links = [("item", key if type(key) in _ATOMS else ..., item) for _, (key, item) in pairs]
    elif issubclass(cls, tuple):
        fields = getattr(cls, "_fields", ())
        pairs = _ends(tuple.__iter__(value), tuple.__len__(value), width)
        links = [("field", fields[at] if at < len(fields) else at, item) for at, item in pairs]
    elif issubclass(cls, list | deque):
        base: Any = list if issubclass(cls, list) else deque
        links = [("item", at, item) for at, item in _ends(list(base.__iter__(value)), base.__len__(value), width)]
    elif cls is types.FunctionType:
        if is_users(value.__code__.co_filename):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            links = [("closure", name, inside) for name, cell in cells for inside in gc.get_referents(cell)]
        return links
    elif cls is types.MethodType:
        return [("closure", "self", value.__self__)]
    elif cls is functools.partial:
        return [("field", "args", value.args), ("field", "keywords", value.keywords)]
    elif cls is _CACHED:
        inner = [item for part in gc.get_referents(value) for item in (part, *gc.get_referents(part))]
        return [("item", ..., item) for item in inner if issubclass(type(item), torch.Tensor | tuple)]
    elif issubclass(cls, types.ModuleType | type):
        if not (is_users_class(value) if issubclass(cls, type) else _is_users_module(value)):
            return links
        return [("attribute", name, item) for name, item in list(vars(value).items()) if not name.startswith("__")]
    return links + _attributes(value)


def _attributes(value: Any) -> list[tuple[str, Any, Any]]:
    cls = type(value)
    found: dict[str, Any] = {}
    for base in cls.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                try:
                    found[name] = slot.__get__(value)
                except AttributeError:
                    continue
    table = next((vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)), None)
    if isinstance(table, types.GetSetDescriptorType | types.MemberDescriptorType):
        found |= dict.copy(table.__get__(value))
    if issubclass(cls, torch.nn.Module):
        for name in MODULE_TABLES:
            members = found.pop(name, None)
            found |= dict(dict.items(members)) if isinstance(members, dict) else {}
    return [("attribute", name, item) for name, item in found.items() if isinstance(name, str)]
