"""Read a notebook cell as Python, with every statement at the line and column where the user sees it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.source.text import parse, split_lines

_PYTHON_CELL = ("time", "timeit", "prun", "capture", "debug")
_ONLY_WATCHING = ("time", "prun", "capture")  # their body runs once, among the notebook's own variables
# Databricks gives a cell's language with one `%`. Followed by more words, `%sql` is a line magic of Jupyter's too.
_OTHER_LANGUAGE = re.compile(r"%(?:(?:md|md-sandbox|scala|sh|fs|skip)(?:\s|$)|(?:sql|r)\s*$)")
_PROMPTS = (
    (re.compile(r"[ \t]*>>>(?: |$)"), re.compile(r"[ \t]*(?:>>>|\.\.\.)(?: |$)")),
    (re.compile(r"In \[\d+\]: "), re.compile(r"In \[\d+\]: |[ \t]*\.{3,}: ?")),
)
_ESCAPE = re.compile(r"[%!](?!=)|\?|[,;/][A-Za-z_]")
_ASSIGNED = re.compile(r"(?<![-+*/%&|^@<>=!:])=[ \t]*(?=!|%[A-Za-z_])")
_HELP = re.compile(r"[\w*\]]\?\??[ \t]*$")
_TIMED = re.compile(r"%?time[ \t]+")
_COMMANDS = "pip conda cd ls cat mkdir rm cp mv env load_ext matplotlib".split()
# IPython takes these for magics without their `%`, in a cell of one line.
_AUTOMAGICS = """alias autoawait autocall automagic autoreload bookmark clear colors config debug dhist edit gradwhy gui
    hist history ldir less ll load loadpy logstart lx macro mamba man micromamba more notebook page pdb pdef pdoc pfile
    pinfo pinfo2 popd precision prun psearch psource pushd pwd pycat pylab recall reload_ext rerun reset reset_selective
    rmdir run save sc set_env store sx system tensorboard time timeit unalias unload_ext uv who who_ls whos xdel
    xmode""".split()
_TOKEN = re.compile(r"""#.*|\"\"\"|'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()\[\]{}]""")


class Magic(NamedTuple):
    name: str
    arguments: str
    line: int
    column: int = 0  # where its arguments start


class Cell:
    """A cell's text, without what is not Python. No line moves, and `margins` has what each lost at its start."""

    def __init__(self, text: str) -> None:
        self._lines = split_lines(text)
        self.margins = [0] * len(self._lines)
        self.headers: list[Magic] = []  # its cell magics, outermost first
        self.line_magics: list[Magic] = []
        self.joined: set[int] = set()  # the lines that continue a magic, which IPython makes one line of
        self.is_python = True
        self._for_ipython: dict[int, str] = {}  # by index, the lines that only IPython can run
        self._whole: str | None = None  # the same, for a cell magic
        self._drop_prompts()
        self._read_headers()
        if self.is_python:
            self._read_lines()

    @property
    def python(self) -> str:
        """With a stand-in for each magic and shell line; empty for a cell in another language."""
        return "\n".join(self._lines) if self.is_python else ""

    @property
    def script(self) -> str:
        """What IPython is to run. The magics that only watch their code are gone, as they would hide it in a string."""
        if self._whole is not None:
            return self._whole
        return "\n".join(self._for_ipython.get(at, line) for at, line in enumerate(self._lines))

    @property
    def needs_ipython(self) -> bool:
        return bool(self._for_ipython or self._whole or self.captures)

    @property
    def captures(self) -> list[str]:
        """The arguments of each `%%capture` that `script` lacks."""
        watching = next((at for at, magic in enumerate(self.headers) if magic.name not in _ONLY_WATCHING), None)
        return [magic.arguments for magic in self.headers[:watching] if magic.name == "capture"]

    def parse(self, path: str) -> ast.Module:
        return self.placed(parse(self.python, path))

    def placed(self, tree: ast.Module) -> ast.Module:
        """A tree of `python` or of `script`, with the columns of the cell's own text."""
        margins = dict(enumerate(self.margins, 1))
        for node in ast.walk(tree) if any(self.margins) else ():
            if getattr(node, "end_lineno", None) is not None:
                node.col_offset += margins.get(node.lineno, 0)  # type: ignore[attr-defined]
                node.end_col_offset += margins.get(node.end_lineno, 0)  # type: ignore[attr-defined]
        return tree

    def _cut(self, at: int, width: int, start: int = 0) -> None:
        self._lines[at] = self._lines[at][:start] + self._lines[at][start + width :]
        self.margins[at] += width

    def _first_code(self) -> int | None:
        return next((at for at, line in enumerate(self._lines) if line.strip()[:1] not in ("", "#")), None)

    def _drop_prompts(self) -> None:
        for first, any_prompt in _PROMPTS:
            if any(map(first.match, self._lines)) and any(first.match(self._lines[at]) for at in self._starts()):
                for at, line in enumerate(self._lines):
                    if prompt := any_prompt.match(line):
                        self._cut(at, prompt.end())

    def _dedent(self, start: int, code: int) -> None:
        first = next(line for line in self._lines[start:] if line.strip())
        indent = _indent_of(self._lines[code]) if _indent_of(first) else ""
        for at in range(start, len(self._lines)):
            if self._lines[at].startswith(indent):
                self._cut(at, len(indent))

    def _read_headers(self) -> None:
        """Comments may stand above a cell magic, as Colab's `#@title` does."""
        start = 0
        while self.is_python and (at := self._first_code()) is not None:
            self._dedent(start, at)
            line, start = self._lines[at], at + 1
            if magic := re.match(r"%%(\w+\b(?!\?)|!)(.*)", line):
                self.headers.append(Magic(magic[1], magic[2].strip(), start))
                self.is_python = magic[1] in _PYTHON_CELL
                if magic[1] not in _ONLY_WATCHING and self._whole is None:
                    self._whole = "\n" * at + "\n".join(self._lines[at:])
            elif _OTHER_LANGUAGE.match(line):
                self.is_python, self._whole = False, self._whole or ""
            elif line.rstrip() != "%python":
                return
            self._lines[at] = "#" + line[1:]

    def _starts(self) -> Iterator[int]:
        """The index of each line that starts a statement. It may be rewritten before the next is asked for."""
        depth, quote, continued = 0, "", False
        for at in range(len(self._lines)):
            if not (depth or quote or continued):
                yield at
            code, depth, quote = _outside(self._lines[at], depth, quote)
            continued = code.endswith("\\")

    def _read_lines(self) -> None:
        alone = sum(bool(line.strip()) for line in self._lines) - len(self.headers) == 1
        commands = _COMMANDS + _AUTOMAGICS * alone
        is_doubtful = False
        for at in self._starts():
            if (start := _magic_in(self._lines[at], commands)) is not None:
                if not is_doubtful and is_python(self.python):  # our idea of its strings and brackets was wrong
                    return
                is_doubtful = True
                self._replace(at, start)

    def _replace(self, at: int, start: int) -> None:
        """Put Python in the place of the magic that begins at this column."""
        line, last = self._lines[at], at
        while self._lines[last].endswith("\\") and last + 1 < len(self._lines):
            last += 1
        whole = " ".join([*(part[:-1] for part in self._lines[at:last]), self._lines[last]])
        lead, command = line[:start], whole[start:]
        if magic := re.match(r"%?(\w+)[ \t]+", command):
            column = self.margins[at] + len(lead.encode(errors="replace")) + magic.end()
            self.line_magics.append(Magic(magic[1], command[magic.end() :], at + 1, column))
        self.joined.update(range(at + 2, last + 2))
        timed = _TIMED.match(command)
        code = command[timed.end() :] if timed else ""
        if timed and code[:1] not in "-#" and is_python(f"_ = {code}" if lead.strip() else code):
            if lead.strip() or is_python(f"0;{code}"):
                filler = "" if lead.strip() else "0;"
                self._lines[at] = lead + filler.ljust(timed.end()) + line[start + timed.end() :]
            else:  # a loop cannot follow a semicolon
                self._cut(at, timed.end(), start)
            return
        self._for_ipython[at] = whole
        self._lines[at : last + 1] = [lead + ("__" if lead.strip() else "0"), *[""] * (last - at)]


def is_python(text: str) -> bool:
    try:
        parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _magic_in(line: str, commands: list[str]) -> int | None:
    """The column at which IPython's own syntax begins, in a line that starts a statement."""
    start = len(_indent_of(line))
    if _ESCAPE.match(line, start):
        return start
    word = re.match(r"(\w+) +(?:[\w./~$'\"]|-[-\w])", line[start:])
    if word and word[1] in commands and not is_python(line[start:]):
        return start
    code = _outside(line, 0, "")[0]
    if assigned := _ASSIGNED.search(code):
        return assigned.end()
    return start if _HELP.search(code) else None


def _outside(line: str, depth: int, quote: str) -> tuple[str, int, str]:
    """A line with its strings, comment and brackets' contents masked, and the brackets and string left open."""
    code, at = "", 0
    while True:
        if quote:
            end = re.compile(rf"(?:\\.|[^\\])*?{quote}").match(line, at)
            if end is None:
                return code.ljust(len(line), "'"), depth, quote
            at, quote = end.end(), ""
        token = _TOKEN.search(line, at)
        plain = line[at : token.start() if token else None]
        code = code.ljust(at, "'") + ("'" * len(plain) if depth else plain)
        if token is None:
            return code, depth, ""
        at = token.end()
        if token[0] in ('"""', "'''"):
            quote = token[0]
        elif token[0] in "()[]{}":
            depth, code = max(0, depth + (1 if token[0] in "([{" else -1)), code + token[0]
