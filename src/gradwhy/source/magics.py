"""Read a notebook cell as Python, with every statement at the line and column where the user sees it."""

from __future__ import annotations

import re

_TRANSPARENT_CELL = re.compile(r"\A(\s*)%(%(?:time|prun)\b)")
_PYTHON_CELL = ("time", "timeit", "prun", "capture", "debug")
_TIMED_LINE = re.compile(r"(?m)^([ \t]*)(%time[ \t]+)(?=[A-Za-z_])")
_ESCAPED = re.compile(r"([ \t]*)(?:([\w., ()]+=[ \t]*)?[%!][^=]|\?|[\w.*]+\?+[ \t]*$)")
_AUTOMAGIC = re.compile(r"([ \t]*)(?:pip|conda|cd|ls|cat|mkdir|rm|cp|mv|env|load_ext|matplotlib) +[\w./~-]")
_TOKEN = re.compile(r"""#.*|\"\"\"|'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()\[\]{}]""")


def untimed(text: str) -> str:
    """The text without the magics that only time their code, and would hide it in a string."""
    text = _TRANSPARENT_CELL.sub(r"\1#\2", text)
    return _TIMED_LINE.sub(lambda found: found[1] + "0;".ljust(len(found[2])), text)


def as_python(text: str) -> str:
    """The cell as Python, with a constant in place of each other magic and shell line."""
    magic = re.match(r"\s*%%(\w*)", text)
    if magic and magic[1] not in _PYTHON_CELL:
        return ""
    lines = untimed(text.replace("%%", "##", 1) if magic else text).split("\n")
    depth, quote, continued, swallowing = 0, "", False, False
    for at, line in enumerate(lines):
        escaped = None if depth or quote or continued else _ESCAPED.match(line) or _AUTOMAGIC.match(line)
        if swallowing or escaped:
            lines[at] = "".join(filter(None, escaped.groups())) + "0" if escaped and not swallowing else ""
            swallowing = line.rstrip("\r").endswith("\\")
        else:
            depth, quote = _open_after(line, depth, quote)
            continued = line.rstrip("\r").endswith("\\")
    return "\n".join(lines)


def _open_after(line: str, depth: int, quote: str) -> tuple[int, str]:
    """The brackets and the long string that are open at the end of a line."""
    at = 0
    while True:
        if quote:
            if (at := line.find(quote, at)) < 0:
                return depth, quote
            at, quote = at + 3, ""
        token = _TOKEN.search(line, at)
        if token is None:
            return depth, ""
        at = token.end()
        if token[0] in ('"""', "'''"):
            quote = token[0]
        elif len(token[0]) == 1:
            depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
