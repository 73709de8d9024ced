"""Turn live frames into interned sites, cheaply."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from itertools import islice, pairwise
from types import CodeType, FrameType, TracebackType
from typing import Any

import torch

from gradwhy.hooks import function_mode, sharding
from gradwhy.source.compiled import Relocation, relocated
from gradwhy.source.ownership import cell_behind, is_users
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Site, Span, revision_of

_VIA_FUNCTION = {
    "_apply": "move",
    "_call_impl": "module",
    "__deepcopy__": "copy",
    "_rebuild_parameter": "copy",
    "zero_grad": "clear",
    "_load_from_state_dict": "load",
    "from_pretrained": "pretrained",
    "_run_ddp_forward": "ddp",
    "multi_head_attention_forward": "attention",
}
_VIA_FILE = {"checkpoint.py": "checkpoint", "clip_grad.py": "clip", "_tensor_str.py": "print"}
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")
# What the user's line may call itself to run a pass:
_OWN_CALLS = {
    torch.Tensor.backward.__code__: "tensor",
    torch.autograd.backward.__code__: "autograd",
    torch.autograd.grad.__code__: "autograd",
}
_MOST_KEYS = 20_000
_LAUNCHER = os.path.join("gradwhy", "launch", "program.py")


def _launcher() -> FrameType | None:
    """The frame that runs the program under `gradwhy run`. Nothing outside it ever changes."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("gradwhy.launch.program"):
        frame = frame.f_back
    return frame


def _is_a_frameworks(file: str) -> bool:
    """Whether library code is neither torch's, nor Python's own, nor ours."""
    return (
        "-packages" + os.sep in file
        and not file.startswith(_TORCH)
        and "gradwhy" not in file.rpartition("-packages")[2]
    )


class Sites:
    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._by_path: dict[tuple[int, ...], Site] = {}
        self._by_caller: dict[tuple[int, int], Any] = {}  # a site, or for a library's frame another such table
        self._interned: dict[tuple[object, ...], Site] = {}
        self._frames: dict[tuple[int, int], Frame] = {}
        self._codes: dict[int, CodeType] = {}  # kept alive so that their ids stay theirs
        self._texts: dict[int, tuple[str, int, Relocation | None]] = {}  # by code; the number is added to its lines
        self._floor = _launcher()

    def at(self, frame: FrameType | None) -> Site:
        path: list[int] = []
        walker, floor = frame, self._floor
        while walker is not None and walker is not floor:
            path += (id(walker.f_code), walker.f_lasti)
            walker = walker.f_back
        key = tuple(path)
        site = self._by_path.get(key)
        if site is None:
            if len(self._by_path) > _MOST_KEYS:
                self._by_path.clear()  # a recursive model makes a new path for every input
            running = []
            while frame is not None:
                running.append((frame.f_code, frame.f_lasti, frame.f_lineno))
                frame = frame.f_back
            site = self._by_path[key] = self._build(running[::-1])
        return site

    def near(self, frame: FrameType) -> Site:
        """The site, by the frames up to the user's innermost. The callers of that may be those of an earlier call."""
        known, walker = self._by_caller, frame
        while type(found := known.get(key := (id(walker.f_code), walker.f_lasti))) is not Site:
            if walker.f_back is None or (found is None and is_users(walker.f_code.co_filename)):
                return known.setdefault(key, self.at(frame))  # type: ignore[no-any-return]
            known, walker = found or known.setdefault(key, {}), walker.f_back
        return found

    def of_traceback(self, traceback: TracebackType | None) -> Site:
        running = []
        while traceback is not None:
            running.append((traceback.tb_frame.f_code, traceback.tb_lasti, traceback.tb_lineno))
            traceback = traceback.tb_next
        return self._build(running)

    def of_code(self, code: CodeType) -> Frame:
        """Where a function of the user's begins."""
        return self._build([(code, -1, code.co_firstlineno)]).frame

    def of_lines(self, lines: Iterable[tuple[str, int, str]]) -> Site:
        """Of a stack that is known only by each file, line and function, the outermost first."""
        blank = compile("", "", "exec")
        return self._build([(blank.replace(co_filename=file, co_name=name), -1, line) for file, line, name in lines])

    def _build(self, running: list[tuple[CodeType, int, int]]) -> Site:
        stack: list[Frame] = []
        via: set[str] = set()
        self._codes.update((id(code), code) for code, _, _ in running)
        running = [entry for entry in running if not function_mode.is_ours(entry[0])]
        # What started the program is no part of it.
        start = max((at for at, (code, _, _) in enumerate(running) if code.co_filename.endswith(_LAUNCHER)), default=0)
        called_back, in_framework, modules, checkpointed_at = None, False, 0, -1
        was_users = False
        for code, offset, line in running[start:]:
            if is_users(code.co_filename):
                stack.append(self._frame(code, offset, line))
                if was_users:
                    self._source.seen_calls.setdefault(stack[-2], set()).add(stack[-1])
                was_users = True
                called_back = stack[-1] if in_framework else called_back
                in_framework, modules = False, 0
                continue
            was_users = False
            in_framework |= bool(stack) and _is_a_frameworks(code.co_filename)
            modules += code.co_name == "_call_impl"
            if tag := _VIA_FUNCTION.get(code.co_name) or _VIA_FILE.get(os.path.basename(code.co_filename)):
                via.add(tag)
                checkpointed_at = len(stack) - 1 if tag == "checkpoint" else checkpointed_at
            elif os.path.basename(code.co_filename).startswith(sharding.INNER_FILES):
                via.add("shard")
            elif "clip_grad" in code.co_name or "grad_norm" in code.co_name:  # frameworks clip and log by themselves
                via.add("clip")
        via.update(["framework"] * in_framework, ["layer"] * (modules > 1))
        codes = (pair for pair in pairwise(code for code, _, _ in running[start:]) if is_users(pair[0].co_filename))
        if (callee := next(reversed(list(codes)), (None, None))[1]) and callee in _OWN_CALLS:
            via.add(_OWN_CALLS[callee])
        library = self._frame(*running[-1]) if running and not is_users(running[-1][0].co_filename) else None
        rest = library, frozenset(via), sum(revision_of(frame.file) for frame in stack)
        if len(self._interned) > _MOST_KEYS and (tuple(stack), *rest) not in self._interned:
            del stack[:-2]
            checkpointed_at = -1
        return self._interned.setdefault(
            (tuple(stack), *rest), Site(tuple(stack), *rest[:2], called_back, checkpointed_at)
        )

    def _text_of(self, code: CodeType) -> tuple[str, int, Relocation | None]:
        if id(code) not in self._texts:
            if cell := cell_behind(code):
                self._texts[id(code)] = cell
            elif is_users(code.co_filename):
                file, relocation = self._source.include_code(code)
                self._texts[id(code)] = file.path, 0, relocation
            else:
                self._texts[id(code)] = code.co_filename, 0, None
        return self._texts[id(code)]

    def _frame(self, code: CodeType, offset: int, line: int) -> Frame:
        key = id(code), offset
        if key not in self._frames:
            file, shift, relocation = self._text_of(code)
            span = None
            if hasattr(code, "co_positions") and offset >= 0:
                first, last, column, end_column = next(islice(code.co_positions(), offset // 2, None))
                if first is not None and last is not None and column is not None and end_column is not None:
                    span = Span(first + shift, column, last + shift, end_column)
            frame = Frame(file, (line or code.co_firstlineno) + shift, code.co_name, span)
            self._frames[key] = relocated(frame, relocation) if relocation else frame
        return self._frames[key]
