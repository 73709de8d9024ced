"""Copy a forward so that a call of it can leave no trace, where its code makes that plain."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gradwhy.observe.tape import SMALL

_LIBRARIES = ("torch", "numpy", "scipy", "math")
_BUILTINS = frozenset(
    """abs all any bool complex dict divmod enumerate float int isinstance len list max min pow range reversed round
    slice sorted sum tuple zip ValueError TypeError RuntimeError AssertionError NotImplementedError""".split()
)
# What those libraries have that draws, stores, talks, or leaves them.
_ACTS = re.compile(
    r"rand|seed|rvs|shuffle|^(save|load|dump|set|use_|enable|disable|register|from(file|regex)|_)|file|memmap|print"
    r"|^(ops|distributed|cuda|backends|autograd|hub|jit|compile|utils|library|multiprocessing|profiler|io|datasets"
    r"|ctypes|ctypeslib|os|sys|lib|info|show_config|apply|backward|genfromtxt|testing|f2py)$"
)
_OF_A_CONTEXT = ("save_for_backward", "save_for_forward", "set_materialize_grads")
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "DELETE_ATTR")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class _Acts(Exception):
    pass


def self_contained(function: Any) -> FunctionType | None:
    """If it only computes: from arguments and constants, with torch, NumPy, SciPy and functions like itself."""
    try:
        return _copy_of(function, 3)
    except _Acts:
        return None


def _copy_of(function: Any, depth: int) -> FunctionType:
    if type(function) is not FunctionType or function.__closure__ or not depth or inspect.isgeneratorfunction(function):
        raise _Acts
    if not all(map(_is_constant, (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))):
        raise _Acts
    theirs, names = function.__globals__, set(_globals_read_by(function.__code__))
    if not _BUILTINS.issuperset(names - theirs.keys()):
        raise _Acts
    own = {name: _harmless(theirs[name], depth) for name in names & theirs.keys()}
    copy = FunctionType(function.__code__, own | {"__name__": __name__}, argdefs=function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _globals_read_by(code: CodeType) -> Iterator[str]:
    before = None
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if kind in _STORES or (kind in _LOADS and _ACTS.search(name) and name not in _OF_A_CONTEXT):
            raise _Acts
        if kind == "STORE_ATTR" and not _is_first_argument(before, code):
            raise _Acts
        if kind == "LOAD_GLOBAL":
            yield name
        before = instruction if kind != "EXTENDED_ARG" else before
    for inner in code.co_consts:
        yield from _globals_read_by(inner) if isinstance(inner, CodeType) else ()


def _is_first_argument(load: dis.Instruction | None, code: CodeType) -> bool:
    """As `ctx` is. An argument is never an object of the program's."""
    if load is None or "LOAD_FAST" not in load.opname or not code.co_argcount:
        return False
    return bool((load.argval[-1] if type(load.argval) is tuple else load.argval) == code.co_varnames[0] == "ctx")


def _harmless(value: Any, depth: int) -> Any:
    """The value of a global name, or a copy that the forward may write to."""
    kind = f"{type(value).__module__}.{type(value).__name__}"
    if _is_constant(value) or kind == "numpy.ufunc":
        return value
    if kind == "numpy.ndarray" and value.dtype.kind in "biufc" and value.nbytes <= SMALL:
        return value.copy()
    is_module = type(value) is ModuleType
    if not is_module and not inspect.isroutine(value) and kind != "numpy._ArrayFunctionDispatcher":
        raise _Acts
    path = [*([] if is_module else (value.__module__ or "").split(".")), *value.__name__.split(".")]
    if path[0] not in _LIBRARIES:
        return _copy_of(value, depth - 1)
    if any(_ACTS.search(part.lstrip("_")) for part in path):
        raise _Acts
    return value


def _is_constant(value: Any) -> bool:
    plain = (int, float, bool, complex, str, type(None))
    return type(value) in plain or (type(value) is tuple and all(type(item) in plain for item in value))
