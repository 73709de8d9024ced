"""Read a program's JSON, TOML or YAML file of settings. Each single value in it is an option."""

from __future__ import annotations

import os
from typing import Literal

from gradwhy.symbolic.command_line import unknown_option
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.values import Option, Value

Format = Literal["json", "toml", "yaml"]
_LARGEST = 200_000  # bytes; a larger file holds data
_MOST_VALUES = 2000
_FOLDERS_UP = 3


def load(machine: Machine, path: Value, form: Format, is_dotted: bool, text: str | None = None) -> Value:
    """The settings, or an unknown value if the file cannot be found or read."""
    found = _find(path, machine.state.path, machine.state.entry) if isinstance(path, str) else None
    try:
        text = _read(found) if found else text
        data = _parse(text, form) if text else None
    except Exception:  # each parser has errors of its own, and the program would report them itself
        data = None
    if not isinstance(data, dict):
        return unknown_option()
    budget = iter(range(_MOST_VALUES))  # aliases let a small YAML file stand for a huge or endless tree

    def convert(value: object, name: str, depth: int) -> Value:
        if next(budget, None) is None or depth > 8 or (isinstance(value, str) and "${" in value):
            return unknown_option()
        if isinstance(value, dict):
            keys = [key for key in value if isinstance(key, str | int)][:_MOST_VALUES]
            box = machine.containers.new_mapping((k, convert(value[k], f"{name}.{k}", depth + 1)) for k in keys)
            box.is_dotted, box.exact = is_dotted, "defaults" not in value
            return box
        if isinstance(value, list):
            return machine.containers.new_list(convert(part, "", depth + 1) for part in value[:_MOST_VALUES])
        if value is not None and not isinstance(value, bool | int | float | str):
            return unknown_option()
        return machine.options.value(Option(name[1:], "setting"), value) if name else value

    return convert(data, "", 0)


def _find(path: str, *scripts: str) -> str | None:
    """The working directory is not known. It is most often the script's folder, or one above."""
    for script in scripts[::-1]:
        folder = os.path.dirname(script)
        for _ in range(_FOLDERS_UP):
            candidate = os.path.join(folder, path)
            if "\0" not in candidate and os.path.isfile(candidate):
                return candidate
            folder = os.path.dirname(folder)
    return None


def _read(path: str) -> str | None:
    if os.path.getsize(path) > _LARGEST:
        return None
    with open(path, encoding="utf-8-sig") as stream:
        return stream.read(_LARGEST)


def _parse(text: str, form: Format) -> object:
    if form == "json":
        import json

        return json.loads(text)
    from importlib import import_module

    if form == "yaml":  # a program that reads YAML has this package beside it
        yaml = import_module("yaml")
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    import sys

    return import_module("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(text)
