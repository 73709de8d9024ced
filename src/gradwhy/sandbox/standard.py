"""Put the view's functions in place of the standard library's."""

from __future__ import annotations

import builtins
import functools
import io
import os
import stat
import sys
from typing import Any

from gradwhy.sandbox import real
from gradwhy.sandbox.file_functions import AnyFunction, FileFunctions, opening
from gradwhy.sandbox.listing import Listed

_DIRECT = "open stat lstat access readlink listdir scandir getcwd getcwdb chdir mkdir unlink rmdir truncate"
_TWO_PATHS = ("rename", "replace", "link", "symlink")
# Where the functions were bound to other names at import, in some version of Python.
_EARLY_BINDERS = (
    "tokenize", "bz2", "tarfile", "pathlib:_NormalAccessor", "glob:_StringGlobber", "glob:_Globber",
    "tempfile:_TemporaryFileCloser",
)  # fmt: skip


class _Replacement:
    """Like a built-in function, and unlike a Python one, this does not become a method when put in a class."""

    def __init__(self, function: AnyFunction, original: AnyFunction, paths: int) -> None:
        functools.update_wrapper(self, original)
        self._function, self._paths, self._name = function, paths, original.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return self._function(*arguments, **options)
        except OSError as error:  # name the paths as the program did
            for attribute, path in zip(("filename", "filename2")[: self._paths], arguments, strict=False):
                setattr(error, attribute, os.fspath(path) if isinstance(path, os.PathLike) else path)
            raise

    def __reduce__(self) -> str:
        return self._name


def install(calls: FileFunctions) -> None:
    replacements: dict[int, Any] = {}
    system = sys.modules[os.name]  # `posix` or `nt`, which the import system calls directly
    for name, function in _os_functions(calls).items():
        original = getattr(os, name)
        replacement = replacements[id(original)] = _Replacement(function, original, 2 if name in _TWO_PATHS else 1)
        setattr(os, name, replacement)
        setattr(system, name, replacement)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in able:
                able.add(replacement)
    opens = replacements[id(real.builtin_open)] = _Replacement(calls.open_stream, real.builtin_open, 0)
    for module in (builtins, io, sys.modules["_io"]):
        vars(module)["open"] = opens
    vars(io)["FileIO"] = _raw_file_class(calls)
    vars(os)["DirEntry"] = _AlsoReal("DirEntry", (), {"accepted": (os.DirEntry, Listed)})
    for place in _EARLY_BINDERS:
        module_name, _, member = place.partition(":")
        owner = getattr(sys.modules.get(module_name), member, None) if member else sys.modules.get(module_name)
        if owner is not None:
            _rebind(owner, replacements)
    if os.name == "nt":
        _avoid_windows_shortcuts()


def _os_functions(calls: FileFunctions) -> dict[str, AnyFunction]:
    functions = {name: getattr(calls, name) for name in (*_DIRECT.split(), *_TWO_PATHS)}
    functions.update(remove=calls.unlink, fchdir=calls.chdir)
    for names, adapt in (
        ("statvfs pathconf getxattr listxattr", calls.reading),
        ("mkfifo mknod", calls.creating),
        ("chmod chown utime chflags setxattr removexattr", calls.relabelling),
        ("lchmod lchown lchflags", functools.partial(calls.relabelling, follow=False)),
    ):
        functions.update({name: adapt(getattr(os, name)) for name in names.split() if hasattr(os, name)})
    if os.name != "nt":
        functions.update(fchmod=functions["chmod"], fchown=functions["chown"])
    return {name: function for name, function in functions.items() if hasattr(os, name)}


def _rebind(owner: Any, replacements: dict[int, Any]) -> None:
    for name, value in list(vars(owner).items()):
        value = value.__func__ if isinstance(value, staticmethod) else value
        if id(value) in replacements:
            setattr(owner, name, replacements[id(value)])
        elif isinstance(owner, type) and (defaults := getattr(value, "__defaults__", None)):
            value.__defaults__ = tuple(replacements.get(id(default), default) for default in defaults)


class _AlsoReal(type):
    """For a class that stands in for a built-in one, whose instances must still count as its own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, vars(cls)["accepted"]) if "accepted" in vars(cls) else cls in type(instance).__mro__

    def __getitem__(cls, parameter: object) -> type:
        return cls


def _raw_file_class(calls: FileFunctions) -> type:
    original = io.FileIO

    def initialize(self: Any, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        opening.path = file
        try:
            original.__init__(self, file, mode, closefd, opener or calls.opener)
        finally:
            opening.path = None

    # Subclasses often mix in the abstract classes of `io`.
    kind = type("_FileIOKind", (_AlsoReal, type(io.RawIOBase)), {})
    made: type = kind("FileIO", (original,), {"__init__": initialize, "accepted": original})
    return made


def _avoid_windows_shortcuts() -> None:
    """Since Python 3.12 these go to Windows without calling `os.stat` or `open`."""

    def test(accepts: AnyFunction, follow: bool, path: Any) -> bool:
        try:
            return bool(accepts(os.stat(path, follow_symlinks=follow).st_mode))
        except (OSError, ValueError):
            return False

    for name, accepts, follow in (
        ("exists", bool, True),
        ("lexists", bool, False),
        ("isdir", stat.S_ISDIR, True),
        ("isfile", stat.S_ISREG, True),
        ("islink", stat.S_ISLNK, False),
    ):
        setattr(os.path, name, functools.partial(test, accepts, follow))
    vars(__import__("_winapi")).pop("CopyFile2", None)
