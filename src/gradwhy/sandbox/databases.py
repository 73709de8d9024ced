"""Open SQLite databases in the view."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox import changes, refusals
from gradwhy.sandbox.file_functions import FileFunctions


def install(calls: FileFunctions) -> None:
    after_import("sqlite3", functools.partial(_patch, calls))


def parse(database: Any) -> tuple[str | None, dict[str, str]]:
    """The file that a database name or URI stands for, if any, and the URI's options."""
    from urllib.parse import parse_qsl, unquote, urlsplit

    path, options = os.fsdecode(database), {}
    if path.startswith("file:"):
        parts = urlsplit(path)
        path, options = unquote(parts.path), dict(parse_qsl(parts.query))
        if os.name == "nt" and path[2:3] == ":":
            path = path[1:]
    return None if path in ("", ":memory:") or options.get("mode") == "memory" else path, options


def _patch(calls: FileFunctions) -> None:
    from pathlib import Path
    from urllib.parse import urlencode

    sqlite: Any = sys.modules["sqlite3"]
    original = sqlite.connect
    writes = {sqlite.SQLITE_INSERT, sqlite.SQLITE_UPDATE, sqlite.SQLITE_DELETE, sqlite.SQLITE_ALTER_TABLE}

    def connect(database: Any, *arguments: Any, **options: Any) -> Any:
        path, query = parse(database)
        if path is None:
            return original(database, *arguments, **options)
        try:
            entry = calls.find(path)
            journals = [calls.find(entry.path + suffix) for suffix in ("-wal", "-journal")]
            journals = [journal for journal in journals if journal.status and journal.status.st_size]
            # Connecting does not tell whether the program will write, so a data set is opened in place to read.
            in_place = changes.is_large(entry) and not journals
            if in_place:
                place = entry.location
                query.update(mode="ro", immutable="1")
            else:
                place = changes.own(calls.view, entry) if entry.status else changes.for_creating(calls.view, entry)
                for journal in journals:
                    changes.own(calls.view, journal)
        except OSError:
            raise sqlite.OperationalError("unable to open database file") from None
        connection = original(f"{Path(place).as_uri()}?{urlencode(query)}", *arguments[:6], **{**options, "uri": True})

        def authorize(action: int, table: str | None, _: object, schema: str | None, __: object) -> Any:
            if action in writes and schema != "temp" and not (table or "").startswith("sqlite_"):
                refusals.refuse(f"writing to the large database {path}")
            return sqlite.SQLITE_OK

        if in_place:
            connection.set_authorizer(authorize)
        return connection

    sqlite.connect = sqlite.dbapi2.connect = functools.update_wrapper(connect, original)
