"""The `# gradwhy: ignore[rule]` comments of a file."""

from __future__ import annotations

import io
import re
import tokenize

from gradwhy.source.files import SourceFile, per_file, span_of
from gradwhy.source.syntax import is_simple
from gradwhy.source.text import split_lines

_COMMENT = re.compile(r"#\s*gradwhy:\s*ignore\b(?:\s*\[([^\]]*)\])?")


@per_file
def ignore_comments(file: SourceFile) -> dict[int, list[str] | None]:
    """The rules that each line silences; None for all of them."""
    found: dict[int, list[str] | None] = {}
    if "gradwhy" not in file.text:
        return found
    try:
        for token in tokenize.generate_tokens(io.StringIO("\n".join(split_lines(file.python))).readline):
            if token.type == tokenize.COMMENT and (match := _COMMENT.search(token.string)):
                found[token.start[0]] = None if match[1] is None else [name.strip() for name in match[1].split(",")]
    except (tokenize.TokenError, SyntaxError):
        pass  # Python itself says what is wrong with the file
    return found


def is_silenced(file: SourceFile, line: int, rule: str) -> bool:
    """Whether a comment on the statement at this line silences a rule."""
    comments = ignore_comments(file)
    if not comments:
        return False
    simple = (span_of(statement) for statement in file.statements if is_simple(statement))
    lines = next((range(s.line, s.end_line + 1) for s in simple if s.line <= line <= s.end_line), [line])
    return any(number in comments and rule in (comments[number] or [rule]) for number in lines)
