"""Tell from its code whether a forward can be called once more without a trace. Where that is not plain, it cannot."""

from __future__ import annotations

import builtins
import dis
import inspect
import re
from types import CodeType, FunctionType, ModuleType
from typing import Any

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
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "DELETE_ATTR")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def is_self_contained(function: Any, depth: int = 3) -> bool:
    """Whether it only computes: from arguments and constants, with torch, NumPy, SciPy and functions like itself."""
    if type(function) is not FunctionType or function.__closure__ or not depth or inspect.isgeneratorfunction(function):
        return False
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return all(map(_is_constant, defaults)) and _only_computes(function.__code__, function.__globals__, depth)


def _only_computes(code: CodeType, names: dict[str, Any], depth: int) -> bool:
    before = None
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if kind in _STORES or (kind in _LOADS and _ACTS.search(name)):
            return False
        if kind == "STORE_ATTR" and not _is_first_argument(before, code):
            return False
        if kind == "LOAD_GLOBAL" and not _is_harmless(name, names, depth):
            return False
        before = instruction if kind != "EXTENDED_ARG" else before
    return all(_only_computes(inner, names, depth) for inner in code.co_consts if isinstance(inner, CodeType))


def _is_first_argument(load: dis.Instruction | None, code: CodeType) -> bool:
    """As `ctx` is. An argument is never an object of the program's."""
    if load is None or "LOAD_FAST" not in load.opname or not code.co_argcount:
        return False
    return bool((load.argval[-1] if type(load.argval) is tuple else load.argval) == code.co_varnames[0] == "ctx")


def _is_harmless(name: str, names: dict[str, Any], depth: int) -> bool:
    if name not in names:
        return name in _BUILTINS and hasattr(builtins, name)
    value = names[name]
    if _is_constant(value) or type(value).__name__ == "ufunc":
        return True
    is_module = type(value) is ModuleType
    if not is_module and not inspect.isroutine(value) and type(value).__name__ != "_ArrayFunctionDispatcher":
        return False
    path = [*([] if is_module else (value.__module__ or "").split(".")), *value.__name__.split(".")]
    if path[0] in _LIBRARIES:
        return not any(_ACTS.search(part.lstrip("_")) for part in path)
    return is_self_contained(value, depth - 1)


def _is_constant(value: Any) -> bool:
    plain = (int, float, bool, complex, str, type(None))
    return type(value) in plain or (type(value) is tuple and all(type(item) in plain for item in value))
