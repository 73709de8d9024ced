"""Recognise a line of the original program after edits have shifted, changed or moved it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from gradwhy.source.text import split_lines
from gradwhy.trace.places import Frame, Stack

Place = tuple[str, int | None]  # None: a new line
_SIMILAR = 0.6


def rebased(start: Mapping[str, str], end: Mapping[str, str], onto: Mapping[str, str]) -> dict[str, str] | None:
    """The texts `onto` with the changes from `start` to `end`; None if those touch a line that `onto` lacks."""
    texts = {}
    for path in end:
        old, new, base = (version[path].splitlines(keepends=True) for version in (start, end, onto))
        blocks = SequenceMatcher(None, old, base, autojunk=False).get_matching_blocks()
        for tag, first, last, low, high in reversed(SequenceMatcher(None, old, new, autojunk=False).get_opcodes()):
            if tag != "equal":
                shift = next((b - a for a, b, length in blocks if a <= first and last <= a + length), None)
                if shift is None:
                    return None
                base[first + shift : last + shift] = new[low:high]
        texts[path] = "".join(base)
    return texts


class Lines:
    def __init__(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        self._origins: dict[str, dict[int, int]] = {}
        self._edited: set[tuple[str, int]] = set()
        for path, text in after.items():
            if path in before and before[path] != text:
                self._match(path, split_lines(before[path]), split_lines(text))

    def _match(self, path: str, old: list[str], new: list[str]) -> None:
        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        origins = {theirs + along: ours + along for ours, theirs, length in blocks for along in range(length)}
        lost = sorted(set(range(len(old))) - set(origins.values()))
        pairs = [
            (SequenceMatcher(None, old[was].strip(), new[now].strip()).ratio(), -abs(now - was), now, was)
            for now in range(len(new))
            if now not in origins
            for was in lost
        ]
        self._edited |= {(path, now + 1) for now in range(len(new)) if now not in origins}
        for likeness, _, now, was in sorted(pairs, reverse=True):
            if likeness >= _SIMILAR and now not in origins and was in lost:
                origins[now] = was
                lost.remove(was)
                if likeness == 1:  # moved, not changed
                    self._edited.discard((path, now + 1))
        self._origins[path] = {now + 1: was + 1 for now, was in origins.items()}

    def origin(self, frame: Frame) -> Place:
        return frame.file, self._origins[frame.file].get(frame.line) if frame.file in self._origins else frame.line

    def destination(self, frame: Frame) -> int | None:
        """The line that one of the original has become."""
        if frame.file not in self._origins:
            return frame.line
        return next((now for now, was in self._origins[frame.file].items() if was == frame.line), None)

    def renumbered(self, words: str, path: str) -> str:
        """Words about a line of an edited file, with the number that it had before."""
        return re.sub(r"(?<=line )\d+", lambda line: str(self.origin(Frame(path, int(line[0])))[1] or line[0]), words)

    def origins(self, stack: Stack) -> tuple[Place, ...]:
        return tuple(map(self.origin, stack))

    def is_edited(self, frame: Frame) -> bool:
        return frame[:2] in self._edited
