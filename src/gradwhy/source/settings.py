"""Which findings the user wants: flags, `[tool.gradwhy]`, and `# gradwhy: ignore[rule]` comments."""

from __future__ import annotations

import io
import os
import re
import sys
import tokenize
from collections.abc import Iterable
from dataclasses import dataclass

from gradwhy.model.errors import UsageError, unknown_name
from gradwhy.model.findings import UNEXPLAINED, Finding, known_rule
from gradwhy.source.files import SourceFile, load, span_of

_KEYS = ("select", "ignore", "strict")
_TABLE = re.compile(r"""tool["']?\s*\.\s*["']?gradwhy|^\s*\[tool\]|^\s*tool\s*=""", re.MULTILINE)
_COMMENT = re.compile(r"#\s*gradwhy:\s*ignore\b(?:\s*\[([^\]]*)\])?")


@dataclass(frozen=True)
class Settings:
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    strict: bool = False

    def wants(self, finding: Finding) -> bool:
        if finding.rule == UNEXPLAINED:
            return True
        if finding.rule in self.ignore or (self.select is not None and finding.rule not in self.select):
            return False
        return not _silences(finding.cause.file, finding.cause.line, finding.rule)


def settings_for(
    start: str, select: list[str] | None = None, ignore: list[str] | None = None, strict: bool = False
) -> Settings:
    """Flags over the nearest `pyproject.toml` at or above `start`. `--select` replaces; `--ignore` adds."""
    path, table = _find_table(start)
    for key in table:
        if key not in _KEYS:
            raise unknown_name("key", key, _KEYS, f" in [tool.gradwhy] of {path}")
    if not isinstance(table.get("strict", False), bool):
        raise UsageError(f"`strict` in [tool.gradwhy] of {path} must be true or false")
    stored_select, stored_ignore = (_rules_under(table, key, path) for key in ("select", "ignore"))
    chosen = _rules(select) if select else None
    ignored = (stored_ignore or frozenset()) - (chosen or frozenset()) | _rules(ignore or [])
    return Settings(stored_select if chosen is None else chosen, ignored, strict or bool(table.get("strict")))


def _rules(words: Iterable[str], where: str = "") -> frozenset[str]:
    return frozenset(known_rule(name.strip(), where) for word in words for name in word.split(",") if name.strip())


def _rules_under(table: dict[str, object], key: str, path: str) -> frozenset[str] | None:
    value = table.get(key)
    if value is None:
        return None
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f"`{key}` in [tool.gradwhy] of {path} must be a list of rule names")
    return _rules(value, f" in {path}")


def _find_table(start: str) -> tuple[str, dict[str, object]]:
    folder = os.path.abspath(start)
    while True:
        path = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(path) and (table := _read_table(path)) is not None:
            return path, table
        if os.path.dirname(folder) == folder:
            return "", {}
        folder = os.path.dirname(folder)


def _read_table(path: str) -> dict[str, object] | None:
    try:
        with open(path, encoding="utf-8-sig") as stream:
            text = stream.read()
        if not _TABLE.search(text):
            return None
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        table = tomllib.loads(text).get("tool", {}).get("gradwhy")
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"`tool.gradwhy` in {path} must be a table")
    return table


def ignore_comments(file: SourceFile) -> dict[int, list[str] | None]:
    """The rules that each line silences; None for all of them."""
    found: dict[int, list[str] | None] = {}
    if "gradwhy" not in file.text:
        return found
    try:
        for token in tokenize.generate_tokens(io.StringIO("\n".join(file.lines)).readline):
            if token.type == tokenize.COMMENT and (match := _COMMENT.search(token.string)):
                found[token.start[0]] = None if match[1] is None else [name.strip() for name in match[1].split(",")]
    except (tokenize.TokenError, SyntaxError):
        pass  # Python itself says what is wrong with the file
    return found


def check_comments(file: SourceFile) -> None:
    for line, rules in ignore_comments(file).items():
        _rules(rules or [], f" in the comment at {os.path.basename(file.path)}:{line}")


def _silences(path: str, line: int, rule: str) -> bool:
    file = load(path)
    comments = ignore_comments(file)
    if not comments:
        return False
    simple = (span_of(statement) for statement in file.statements if not hasattr(statement, "body"))
    lines = next((range(s.line, s.end_line + 1) for s in simple if s.line <= line <= s.end_line), [line])
    return any(number in comments and rule in (comments[number] or [rule]) for number in lines)
