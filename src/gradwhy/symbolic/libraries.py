"""Calls into packages whose source is not followed: which are modelled, and which leave graphs alone."""

from __future__ import annotations

import ast
import os
from functools import partial

from gradwhy.symbolic import config_files, frameworks, texts
from gradwhy.symbolic.command_line import Parser, exit_program, unknown_option
from gradwhy.symbolic.config_files import Format
from gradwhy.symbolic.copies import Copies
from gradwhy.symbolic.harmless import NUMERIC_PACKAGES, PLAIN_PACKAGES, PLAIN_PARTS, harmless
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.python_builtins import Builtins, counting
from gradwhy.symbolic.torch_calls import TorchCalls
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Class,
    Entries,
    Function,
    Handler,
    Import,
    Invocation,
    Items,
    Library,
    Method,
    Native,
    Object,
    Series,
    Tensor,
    Value,
    is_live,
    library,
    plain,
)

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("json.load", "json.loads"), "json"),
    **dict.fromkeys(("tomllib.load", "tomllib.loads", "tomli.load", "toml.load"), "toml"),
    **dict.fromkeys(("yaml.load", "yaml.safe_load", "yaml.full_load", "omegaconf.OmegaConf.load"), "yaml"),
}
_DOTTED = "types.SimpleNamespace argparse.Namespace easydict.EasyDict addict.Dict munch.Munch munch.munchify".split()
_DOTTED += ["ml_collections.ConfigDict", "omegaconf.OmegaConf.create", "box.Box"]
_PATHS = "os.path.join os.path.dirname os.path.abspath os.path.realpath os.path.expanduser pathlib.Path".split()
_TO_ARRAYS = frozenset("array asarray stack concatenate vstack hstack".split())
_OF_LISTS = frozenset("sum mean std var median average".split())  # given a tensor itself, they call its own method
_AROUND_TRAINING = frozenset("lightning pytorch_lightning transformers accelerate".split())
_TAKING_OVER = (
    "Trainer pipeline CLI Tuner prepare dispatch launcher Averaging Finetuning Lambda Pruning Quantiz".split()
)


class Libraries:
    def __init__(self, machine: Machine, torch: TorchCalls) -> None:
        self._machine, self._state, self._torch, self._containers = machine, machine.state, torch, machine.containers
        self.builtins, self.parsers = Builtins(machine), dict[Object, Parser]()
        self.next_of = self.builtins.next_of
        self._handlers: dict[str, Handler] | None = None

    def _standard(self) -> dict[str, Handler]:
        own = self.builtins
        handlers: dict[str, Handler] = {
            "apex.amp.initialize": lambda call: Items("tuple", tuple(call.arguments)),
            "apex.parallel.convert_syncbn_model": _first,
            "argparse.ArgumentParser": lambda call: Parser(self._machine, call, self.parsers).object,
            "collections.Counter": lambda _: harmless(),
            "collections.OrderedDict": own.dictionary,
            "collections.defaultdict": self._default_dictionary,
            "collections.deque": self._deque,
            "collections.namedtuple": self._named_tuple,
            "contextlib.nullcontext": lambda _: harmless(),
            "copy.copy": self._shallow,
            "copy.deepcopy": self._deep,
            "dataclasses.asdict": own.handlers["vars"],
            "dataclasses.field": self._field,
            "dataclasses.replace": self._replace,
            "einops.rearrange": self._rearrange,
            "einops.repeat": self._rearrange,
            "functools.partial": self._partial,
            "functools.wraps": lambda _: Native(_first),
            "importlib.import_module": self._import,
            "inspect.getargvalues": self._hyperparameters,
            "inspect.isclass": _is_a_class,
            "itertools.chain": self._chain,
            "itertools.chain.from_iterable": self._chain_of,
            "itertools.count": lambda call: counting(None, call.given(0, "start", 0), call.given(1, "step", 1)),
            "itertools.cycle": self._cycle,
            "itertools.islice": self._slice,
            "multiprocessing.Process": self._worker,
            "peft.get_peft_model": self._adapter,
            "random.choice": self._choice,
            "random.choices": self._draw,
            "random.sample": self._draw,
            "random.shuffle": self._shuffle,
            "threading.Thread": self._worker,
            "typing.cast": lambda call: call.given(1, "val"),
            "tyro.cli": self._with_defaults,
        }
        handlers |= {name: partial(self._load, form, "Omega" in name) for name, form in _FORMATS.items()}
        handlers |= {name: partial(_path, name) for name in _PATHS}
        handlers |= dict.fromkeys(_DOTTED, self.dotted) | dict.fromkeys(
            ("sys.exit", "os._exit", "os.abort", "exit", "quit"), exit_program
        )
        return handlers

    def call(self, callee: Library, call: Invocation) -> Value | Absent:
        name, top = callee.name, callee.top
        if top == "torch":
            if callee.last in frameworks.IN_TORCH:
                return self._machine.call(self._machine.resolve(frameworks.model_of(callee)), call)
            if callee.package == "torch.multiprocessing" and callee.last in ("spawn", "Process"):
                return self._spawn(call) if callee.last == "spawn" else self._worker(call)
            return self._torch.function(callee, call)
        if handler := self.builtins.handlers.get(name):
            return handler(call)
        if top == "tqdm":
            is_a_range = callee.last == "trange"
            return self.builtins.range(call) if is_a_range else call.given(0, "iterable", harmless())
        self._handlers = self._handlers or self._standard()
        if handler := self._handlers.get(name):
            return handler(call)
        if top in NUMERIC_PACKAGES:
            return self._numeric(callee, call)
        if not isinstance(network := self._torch.network(callee, call), Absent):
            return network
        if frameworks.is_modelled(callee):
            return self._machine.call(self._machine.resolve(frameworks.model_of(callee)), call)
        if top == "transformers" and "Output" in callee.last:
            return self.dotted(call)
        if top == "timm" and callee.last == "DropPath":
            return self._torch.function(library("torch.nn.Dropout"), Invocation(call.node, []))
        if name.startswith(PLAIN_PARTS) or (top == "timm" and callee.last.startswith(("trunc_normal", "to_"))):
            return self.plain_result(call)
        is_quiet = top in _AROUND_TRAINING and not any(word in name for word in _TAKING_OVER)
        is_an_error = name == top and name.endswith(("Error", "Exception", "Warning", "Exit", "StopIteration"))
        return self.plain_result(call) if top in PLAIN_PACKAGES or is_quiet or is_an_error else ABSENT

    def plain_result(self, call: Invocation, callee: Tensor | None = None) -> Tensor:
        """The result of a call that leaves graphs alone. It may compute with them, as a transform does."""
        tensors = [value for value in (callee, *call.values) if type(value) in (Tensor, Items, Entries)]
        for value in call.values:
            if type(value) is Function or (type(value) is Method and value.function):
                self._machine.doubt.forget(value, tensors=False)
        result = self._state.derived(call.node, *tensors)
        if result.op is None:
            result.cuts = next((value.cuts for value in tensors if type(value) is Tensor and value.cuts), ())
        result.is_steady = not self._state.rounds
        result.is_harmless = result.op is None or (callee is not None and callee.op is not None)
        return result

    def _numeric(self, callee: Library, call: Invocation) -> Value | Absent:
        first = call.given(0, "")
        if any(type(value) in (Function, Method) for value in call.values):
            return ABSENT
        if callee.package == "numpy" and (
            callee.last in _TO_ARRAYS or (callee.last in _OF_LISTS and type(first) is Items)
        ):
            self._torch.tensor_calls.export(first, call.node)
        if callee.last in ("shuffle", "choice", "permutation") and is_live(first):
            return ABSENT
        result = self._machine.tensors.cut("rebuild", call.node, Items("tuple", tuple(call.arguments)), False)
        result.is_harmless = True
        return result

    def text_method(self, receiver: Value, name: str, call: Invocation) -> Value:
        """The methods of a path that give its file; None for any other."""
        return self.builtins.open(Invocation(call.node, [receiver])) if name in ("open", "read_text") else None

    def _load(self, form: Format, is_dotted: bool, call: Invocation) -> Value:
        file = plain(call.given(0, "stream"))
        is_a_file = type(file) is Object and file.kind == "File"
        path = file.attributes["name"] if type(file) is Object and is_a_file else file if is_dotted else None
        return config_files.load(self._machine, path, form, is_dotted, file if isinstance(file, str) else None)

    def dotted(self, call: Invocation) -> Value:
        source = call.given(0, "") if call.arguments else call.rest
        if type(source) is Tensor and source.op is None:
            return unknown_option()
        box = self.builtins.dictionary(call)
        pending = [box]
        for inner in pending:
            inner.is_dotted = True
            pending += {part: None for part in inner.values() if type(part) is Entries and not part.is_dotted}
        return box

    def _deep(self, call: Invocation) -> Value | Absent:
        """With a memo, some parts may be shared."""
        return Copies(self._machine).copy(call.given(0, "x"), call.node) if len(call.values) == 1 else ABSENT

    def _shallow(self, call: Invocation) -> Value | Absent:
        value = call.given(0, "x")
        if type(value) is Entries:
            return self._containers.copy_of(value)
        return (
            self._containers.new_list(value.items, value) if type(value) is Items and value.kind == "list" else ABSENT
        )

    def _default_dictionary(self, call: Invocation) -> Value:
        box = self.builtins.dictionary(call.with_arguments(call.arguments[1:]))
        box.factory = call.given(0, "")
        return box

    def _deque(self, call: Invocation) -> Value | Absent:
        box, limit = self._containers.new_list(), plain(call.given(1, "maxlen"))
        if limit is not None and (type(limit) is not int or limit < 1):
            box.escaped, box.exact = True, False
        box.limit = limit if type(limit) is int and limit > 0 else None
        if call.arguments:
            self._containers.extend(box, self._machine.listed(call.arguments[0], call.node))
        return box

    def _named_tuple(self, call: Invocation) -> Value | Absent:
        given = plain(call.given(1, "field_names"))
        names = given.replace(",", " ").split() if isinstance(given, str) else getattr(given, "items", [None])
        is_known = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        return self.named_tuple(tuple(map(str, names)), {}) if is_known and "defaults" not in call.options else ABSENT

    def named_tuple(self, fields: tuple[str, ...], defaults: dict[str, Value]) -> Native:
        def make(call: Invocation) -> Value:
            if call.is_open:
                return self._state.derived(call.node, call.rest, *call.values)
            made = Items("tuple", tuple(call.given(at, name, defaults.get(name)) for at, name in enumerate(fields)))
            made.fields = fields
            return made

        return Native(make)

    def _partial(self, call: Invocation) -> Value:
        def run(later: Invocation) -> Value:
            whole = later.with_arguments([*call.arguments[1:], *later.arguments])
            whole.options, whole.is_open = call.options | later.options, call.is_open or later.is_open
            whole.rest = later.rest if call.rest is None else call.rest
            return self._machine.call(call.given(0, ""), whole)

        return Native(run, Items("tuple", tuple(call.values)))

    def _chain(self, call: Invocation) -> Value:
        return self._chained(call.spread or Items("tuple", tuple(call.arguments)), call.node)

    def _chain_of(self, call: Invocation) -> Value:
        return self._chained(self._machine.listed(call.given(0, ""), call.node), call.node)

    def _chained(self, sources: Items, node: ast.AST) -> Items:
        box = self._containers.new_list((), sources)
        for source in sources.items:
            box = self._containers.joined(box, self._machine.listed(source, node))
        return box

    def _cycle(self, call: Invocation) -> Value | Absent:
        inner = self._machine.series(call.given(0, ""), call.node)
        if is_live(inner.holds):
            return ABSENT
        return Series(None, inner.member if inner.total is None else lambda *_: Tensor())

    def _slice(self, call: Invocation) -> Value | Absent:
        inner, count = self._machine.series(call.given(0, ""), call.node), plain(call.given(1, ""))
        if is_live(inner.holds) or len(call.arguments) != 2:
            return ABSENT
        totals = [total for total in (inner.total, count) if type(total) is int]
        part = Series(min(totals, default=None), inner.member)
        part.over_data = inner.over_data
        return part

    def _field(self, call: Invocation) -> Value:
        field = Object(None, "Field", self._state.tick())
        field.attributes = dict(call.options)
        return field

    def _replace(self, call: Invocation) -> Value | Absent:
        record = call.given(0, "")
        if type(record) is not Object or call.is_open:
            return ABSENT
        twin = Object(record.cls, record.kind, self._state.tick())
        twin.attributes = record.attributes | call.options
        return twin

    def _draw(self, call: Invocation) -> Value:
        """Sooner or later, each member of a growing list is drawn."""
        source = call.given(0, "population")
        if type(source) is not Items or not is_live(source):
            return self.plain_result(call)
        drawn = self._containers.new_list(source.items, source)
        drawn.exact, drawn.is_sampled, drawn.length = False, source.exact or source.is_sampled, None
        if any(type(item) is Object and item.is_module for item in source.items) or not (
            source.is_sampled or self._machine.pacing.is_growing(source)
        ):
            self._machine.doubt.scramble(drawn)
        return drawn

    def _choice(self, call: Invocation) -> Value:
        drawn = self._draw(call)
        if type(drawn) is Items and drawn.items:
            return drawn.items[0]
        return self._containers.any_member(call.given(0, ""), call.node)

    def _shuffle(self, call: Invocation) -> Value:
        if type(box := call.given(0, "x")) is Items and is_live(box):
            self._machine.doubt.scramble(box)
        return None

    def _import(self, call: Invocation) -> Value | Absent:
        name = self._machine.settled(call.given(0, "name"), call.node)
        if not isinstance(name, str) or not all(part.isidentifier() for part in name.lstrip(".").split(".")):
            return ABSENT
        return self._machine.resolve(Import(self._state.path, name.lstrip("."), int(name.startswith(".")), None))

    def _hyperparameters(self, call: Invocation) -> Value:
        """For the model of Lightning: the arguments of the constructor that is running, or the settings given."""
        box = self._containers.new_mapping()
        given = [one for one in self._machine.listed(call.given(0, ""), call.node).items if not isinstance(one, str)]
        scopes = [
            scope
            for scope in self._state.scopes
            if getattr(scope.function and scope.function.node, "name", "") == "__init__"
        ]
        for source in given or [Entries(list(scope.names.items())[1:]) for scope in scopes[-1:]]:
            self._containers.update(box, source)
        box.is_dotted, box.exact = True, False
        return box

    def _with_defaults(self, call: Invocation) -> Value | Absent:
        target = call.given(0, "f")
        return self._machine.call(target, Invocation(call.node, [])) if type(target) in (Class, Function) else ABSENT

    def _rearrange(self, call: Invocation) -> Value:
        result = self._machine.tensors.compute("reshape", call.node, call.arguments[:1])
        result.is_strided = True
        return result

    def _adapter(self, call: Invocation) -> Value:
        """It freezes the model, and adds weights of its own."""
        model = call.given(0, "model")
        if type(model) is not Object or model.cls is not None or model.escaped:
            return self._machine.unfollowed(None, call)
        self._torch.modules.method(model, "requires_grad_", Invocation(call.node, [False]))
        return self._torch.layers.foreign(call.node, False)

    def _worker(self, call: Invocation) -> Value | Absent:
        """A thread or a process. Workers run side by side, so only the first of a loop is followed."""
        arguments = call.options.get("args", Items("tuple", ()))
        if type(arguments) is not Items or not arguments.exact or "kwargs" in call.options or call.is_open:
            return ABSENT
        work = Invocation(call.node, list(arguments.items))

        def start(_: Invocation) -> None:
            if any(made.index for made in self._state.rounds):
                self._machine.unfollowed(None, work)
            else:
                self._machine.call(call.options.get("target"), work)

        worker = Object(None, "Worker", self._state.tick())
        worker.attributes = {"start": Native(start, Items("tuple", tuple(call.values))), "join": harmless()}
        return worker

    def _spawn(self, call: Invocation) -> Value | Absent:
        arguments = call.given(1, "args", Items("tuple", ()))
        if type(arguments) is not Items or not arguments.exact:
            return ABSENT
        return self._machine.call(call.given(0, "fn"), Invocation(call.node, [unknown_option(), *arguments.items]))


def _first(call: Invocation) -> Value:
    return call.given(0, "")


def _is_a_class(call: Invocation) -> Value:
    return Tensor() if type(given := call.given(0, "")) is Tensor else type(given) is Class


def _path(name: str, call: Invocation) -> Value:
    pieces = [piece for piece in map(plain, call.arguments) if isinstance(piece, str)]
    if not pieces or len(pieces) < len(call.arguments):
        return harmless()
    return os.path.dirname(pieces[0]) if name.endswith("dirname") else texts.joined([os.path.join(*pieces)])
