"""Decode, split and parse source text as Python does."""

from __future__ import annotations

import ast
import codecs
import io
import re
import tokenize
from contextlib import suppress

from gradwhy.model.quiet import without_warnings

LINE_END = re.compile(r"\r\n|\r|\n")  # not `splitlines`: a form feed ends no line in Python
_CODING_LINE = re.compile(rb"(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")


class CodingError(SyntaxError):
    def __init__(self, encoding: str, fault: str) -> None:
        super().__init__(f"its coding line names `{encoding}`, which {fault}")
        self.encoding = encoding


def decode(data: bytes) -> str:
    """The text of a source file, decoded as Python does, by its BOM or coding line.

    Raises SyntaxError for a bad coding line, and UnicodeDecodeError for bytes that do not fit it.
    """
    encoding = _encoding_of(data)
    try:
        with without_warnings():
            text = data.decode(encoding)
    except UnicodeDecodeError:
        raise
    except LookupError:
        raise CodingError(encoding, "is not a text encoding") from None
    except Exception:  # a codec is code, and may raise anything
        raise CodingError(encoding, "cannot decode it") from None
    if not encoding.startswith("utf-8") and "coding" not in text:  # as with UTF-16, which garbles that very line
        raise CodingError(encoding, "it is not written in")
    return text


def _encoding_of(data: bytes) -> str:
    try:
        return tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    except Exception:  # Python 3.14 tries the codec here, and does not say which one has failed
        named = _CODING_LINE.match(data)
        with suppress(LookupError):
            if named and codecs.lookup(encoding := named[1].decode()).name != "utf-8":
                return encoding
        raise


def split_lines(text: str) -> list[str]:
    return LINE_END.split(text)


def parse(text: str, path: str = "<source>") -> ast.Module:
    with without_warnings():  # Python has already warned of odd escapes
        return ast.parse(text, path)
