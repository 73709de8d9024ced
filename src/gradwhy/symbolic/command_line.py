"""A model of `argparse`: the parsed options have their defaults."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.symbolic.exits import Leave
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.values import (
    CONSTANTS,
    Choice,
    Class,
    Constant,
    Entries,
    Invocation,
    Items,
    Library,
    Native,
    Object,
    Option,
    Tensor,
    Value,
    plain,
)

_CONVERSIONS = {"int": int, "float": float, "str": str}


def unknown_option() -> Tensor:
    value = Tensor()
    value.is_steady = True
    return value


def exit_program(_: Invocation) -> Value:
    raise Leave(SystemExit)


def constant(value: Value) -> Constant:
    return value if value is None or isinstance(value, bool | int | float | str) else None


class Parser:
    def __init__(self, machine: Machine, call: Invocation, parsers: dict[Object, Parser]) -> None:
        self._machine = machine
        self.defaults = Entries()
        self._options: dict[object, Option] = {}
        self._is_complete = True
        self.object = self._object(self._set_defaults)
        parents = call.options.get("parents")
        for parent in parents.items if type(parents) is Items else [parents] * (parents is not None):
            own = parsers.get(parent) if type(parent) is Object else None
            self._is_complete &= own is not None
            self.defaults.update(own.defaults if own else {})
            self._options.update(own._options if own else {})
        parsers[self.object] = self

    def _object(self, set_defaults: Callable[[Invocation], Value]) -> Object:
        parser = Object(None, "ArgumentParser", self._machine.state.tick())
        self._machine.state.knots.append(parser)
        itself = Native(lambda _: parser)
        parser.attributes = {
            "add_argument": Native(self._add),
            "add_argument_group": itself,
            "add_mutually_exclusive_group": itself,
            "add_parser": Native(lambda _: self._object(self._set_unknown)),
            "add_subparsers": Native(self._add_commands),
            "set_defaults": Native(set_defaults),
            "error": Native(exit_program),
            "exit": Native(exit_program),
            "parse_args": Native(self._parse),
            "parse_known_args": Native(lambda call: Items("tuple", (self._parse(call), Tensor()))),
        }
        return parser

    def _add(self, call: Invocation) -> Value:
        names = [name for name in map(plain, call.arguments) if isinstance(name, str)]
        spelled = next((name for name in names if name.startswith("--")), next(iter(names), ""))
        dest = plain(call.options.get("dest")) or spelled.lstrip("-").replace("-", "_")
        if not names or not isinstance(dest, str) or call.is_open:
            self._is_complete = False
            return Tensor()
        action, options = call.options.get("action"), call.options
        default = options.get("default", {"store_true": False, "store_false": True}.get(str(action)))
        given = options.get("choices")
        choices = tuple(constant(plain(one)) for one in given.items) if type(given) is Items and given.exact else ()
        convert = _CONVERSIONS.get(kind.name) if type(kind := options.get("type")) is Library else None
        if action in ("store_true", "store_false"):
            option = Option(spelled, "flag", (action == "store_true",))
        else:
            option = Option(spelled, "argument", choices)
        if (options.get("required") is True or not spelled.startswith("-")) and default is None:
            default = choices[0] if choices and "nargs" not in options else unknown_option()
        elif isinstance(default, str) and "type" in options:
            default = _converted(default, convert)
        if dest not in self.defaults or "default" in options:
            self.defaults[dest] = default
        if type(action) is Class:  # the program's own, which may set anything once its option is given
            return Tensor()
        if dest not in self._options or (option.origin == "flag" and option.choices != (self.defaults[dest],)):
            self._options[dest] = option
        return Tensor()

    def _add_commands(self, call: Invocation) -> Value:
        if isinstance(dest := call.options.get("dest"), str):
            self.defaults[dest] = unknown_option()
        return self.object

    def _set_defaults(self, call: Invocation) -> Value:
        self.defaults.update(call.options.items())
        self._is_complete &= not call.is_open
        return None

    def _set_unknown(self, call: Invocation) -> Value:
        """Each command has defaults of its own."""
        for name, value in call.options.items():
            self.defaults[name] = self._machine.state.unknown(call.node)
            self._machine.doubt.forget(value, tensors=False)
        return None

    def _parse(self, call: Invocation) -> Entries:
        words, parsed = call.given(0, "args"), self._machine.containers.new_mapping()
        parsed.is_dotted, parsed.exact = True, self._is_complete and not self.object.escaped
        is_fixed = type(words) is Items and words.exact
        given = [str(plain(word)).partition("=")[0] for word in words.items] if type(words) is Items else []
        for dest, default in self.defaults.items():
            option, value = self._options.get(dest), plain(default)
            if option and given and (option.name in given or not all(word.startswith("--") for word in given[::2])):
                parsed[dest] = unknown_option()
            elif option and type(value) in CONSTANTS and not is_fixed and type(default) is not Choice:
                parsed[dest] = self._machine.options.value(option, constant(value))
            else:
                parsed[dest] = default
        return parsed


def _converted(text: str, convert: Callable[[str], Constant] | None) -> Value:
    try:
        return convert(text) if convert else unknown_option()
    except ValueError:
        return unknown_option()
