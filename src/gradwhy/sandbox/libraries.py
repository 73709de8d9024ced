"""Hand the view's places to libraries that open files from native code."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox import changes, real
from gradwhy.sandbox.file_functions import AnyFunction, FileFunctions

_READ = os.O_RDONLY
_UPDATE = os.O_RDWR | os.O_CREAT
_OVERWRITE = _UPDATE | os.O_TRUNC
_HDF5_MODES = {"r+": os.O_RDWR, "a": _UPDATE, "w": _OVERWRITE, "w-": _UPDATE | os.O_EXCL, "x": _UPDATE | os.O_EXCL}

Flags = int | Callable[[tuple[Any, ...], dict[str, Any]], int]


class _Handed(threading.local):
    place: str | None = None


# One library passes its place on to another (safetensors to torch), and it must not be looked up again.
_handed = _Handed()


def install(calls: FileFunctions) -> None:
    # torch is patched with a part of it that loads late enough, leaving the wait for `torch` itself to the recorder.
    for name, patch in (
        ("torch.jit", _torch),
        ("numpy.lib._datasource", _numpy),
        ("h5py", _h5py),
        ("safetensors", _safetensors),
        ("tokenizers", _tokenizers),
    ):
        after_import(name, functools.partial(patch, calls))


def _place(calls: FileFunctions, path: Any, flags: int) -> Any:
    try:
        entry = calls.find(path)
        if flags & real.WRITING:
            return changes.for_writing(calls.view, entry, flags)
    except (FileNotFoundError, NotADirectoryError):  # let the library raise the error that it always does
        return os.path.join(calls.view.home, "absent", os.path.basename(os.fsdecode(path)))
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    if entry.is_untouched and os.path.join(real.getcwd(), os.fsdecode(path)) == entry.path:
        return path
    return entry.location


def _routed(calls: FileFunctions, original: AnyFunction, position: int, keyword: str, flags: Flags) -> AnyFunction:
    def call(*arguments: Any, **options: Any) -> Any:
        by_position = len(arguments) > position
        path = arguments[position] if by_position else options.get(keyword)
        if not isinstance(path, str | bytes | os.PathLike) or os.fsdecode(path) == _handed.place:
            return original(*arguments, **options)
        place = _place(calls, path, flags if isinstance(flags, int) else flags(arguments, options))
        if by_position:
            arguments = (*arguments[:position], place, *arguments[position + 1 :])
        else:
            options[keyword] = place
        _handed.place = os.fsdecode(place)
        try:
            return original(*arguments, **options)
        finally:
            _handed.place = None

    return functools.update_wrapper(call, original, updated=())


def _route(calls: FileFunctions, owner: Any, name: str, position: int, keyword: str, flags: Flags) -> None:
    if hasattr(owner, name):
        setattr(owner, name, _routed(calls, getattr(owner, name), position, keyword, flags))


def _torch(calls: FileFunctions) -> None:
    torch: Any = sys.modules["torch"]
    native = torch._C

    def mapping(arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
        return _UPDATE if (arguments[1] if len(arguments) > 1 else options.get("shared")) else _READ

    _route(calls, native.PyTorchFileWriter, "__init__", 1, "", _OVERWRITE)
    _route(calls, native.PyTorchFileReader, "__init__", 1, "", _READ)
    _route(calls, native.ScriptModule, "save", 1, "filename", _OVERWRITE)
    _route(calls, native.ScriptModule, "_save_for_mobile", 1, "filename", _OVERWRITE)
    _route(calls, native.ScriptFunction, "save", 1, "filename", _OVERWRITE)
    _route(calls, native, "import_ir_module", 1, "", _READ)
    _route(calls, native, "_load_for_lite_interpreter", 0, "", _READ)
    _route(calls, getattr(native._autograd, "_ProfilerResult", None), "save", 1, "", _OVERWRITE)
    _route(calls, torch, "from_file", 0, "filename", mapping)
    storage = torch.UntypedStorage
    storage.from_file = staticmethod(_routed(calls, storage.from_file, 0, "filename", mapping))


def _numpy(calls: FileFunctions) -> None:
    # `savetxt` and `loadtxt` use the `open` that NumPy found at import.
    sys.modules["numpy.lib._datasource"]._file_openers._file_openers[None] = open


def _h5py(calls: FileFunctions) -> None:
    def flags(arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
        if options.get("backing_store") is False:
            return _READ
        return _HDF5_MODES.get(arguments[2] if len(arguments) > 2 else options.get("mode", "r"), _READ)

    h5py = sys.modules["h5py"]
    _route(calls, h5py.File, "__init__", 1, "name", flags)
    _route(calls, h5py, "is_hdf5", 0, "fname", _READ)


def _safetensors(calls: FileFunctions) -> None:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "safetensors" and not name.endswith("_rust"):
            _route(calls, module, "serialize_file", 1, "filename", _OVERWRITE)
            if hasattr(module, "safe_open"):
                vars(module)["safe_open"] = _routed_class(calls, module.safe_open)


def _routed_class(calls: FileFunctions, original: type) -> type:
    """A stand-in for a native class, which cannot be patched. A function would not do in `isinstance`."""
    create = _routed(calls, original, 0, "filename", _READ)
    members = {"__call__": staticmethod(create), "__instancecheck__": lambda _, value: isinstance(value, original)}
    made: type = type("_Routed", (type,), members)(original.__name__, (), {})
    return made


def _tokenizers(calls: FileFunctions) -> None:
    tokenizer = sys.modules["tokenizers"].Tokenizer
    _route(calls, tokenizer, "save", 1, "path", _OVERWRITE)
    tokenizer.from_file = staticmethod(_routed(calls, tokenizer.from_file, 0, "path", _READ))
