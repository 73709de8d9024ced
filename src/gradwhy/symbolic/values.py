"""What a variable may hold. Constants are themselves, and all that is unknown is a `Tensor` that is not `certain`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import cache
from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias, final

from gradwhy.model.proofs import Point
from gradwhy.symbolic.graph import Action, Cutting, Guards, Kept, LeafOp, Loop, Op, Round

Constant: TypeAlias = bool | int | float | str | None
CONSTANTS = frozenset({type(None), bool, int, float, str})
ALL_WEIGHTS = "<weights>"  # the attribute that stands for a layer's parameters, where their names are not known


@final
class Absent:
    """What a table gives for a name that it lacks."""


ABSENT = Absent()


@final
class Tensor:
    """A tensor, or with `certain` false anything that is not known."""

    leaf: LeafOp | None = None  # it stays while the tensor is frozen
    cuts: tuple[Cutting, ...] = ()  # by which it lost a graph
    base: Tensor | None = None  # of a view
    views: tuple[Tensor, ...] = ()
    axes = 0  # it has at least these, and the first is longer than 1
    inference: tuple[Point, Point] | None = None  # where it was made in inference mode, and that mode
    kept: Kept | None = None  # where one of that mode was stored
    gradient_of: LeafOp | None = None  # it is that `.grad`
    data_of: LeafOp | None = None
    no_gradient_of: Tensor | None = None  # it is the `.grad` of this computed tensor, and so None
    fields: dict[object, Value] | None = None  # of an unknown value, as far as they were asked for
    assumed: Constant | Absent = ABSENT  # the value that the followed path takes it to have
    is_index = False  # a plain integer, so that indexing with it gives a view
    size_at: Point | None = None  # it is a length or a shape, which was asked for there
    is_murky = False  # the program knows it, and only the interpreter has lost it, so no arm can be counted on
    is_steady = False  # an unknown value that is the same in every round
    is_harmless = False  # an object of a package that leaves graphs alone
    casts = False  # a context such as autocast
    equals: tuple[Tensor, Constant] | None = None  # it is the truth of that comparison
    is_strided = False  # a layer may save a copy in its place
    is_piece = False  # one of the views that `chunk` and its like give
    is_fresh = False  # it has torch's default type and device
    may_be_same = False  # the operation that made it may have returned its input
    original: Tensor | None = None  # that input
    is_thin = False  # an axis of length 1 was put in front, so it may be a sequence of one step
    length: int | None = None
    retains_gradient = False

    def __init__(self, op: Op | None = None, certain: bool = False, savers: list[Op] | None = None) -> None:
        self.op = op  # None: surely no graph
        self.certain = certain
        self.savers = [] if savers is None else savers  # shared with its views


@final
class Items:
    """A tuple, a list or a set. If it is not `exact`, `items` are only some of its members."""

    is_lazy = False  # in truth its members are computed only as something asks for them
    is_sampled = False  # though it is not exact, the other members are like these
    lost: tuple[Op, ...] = ()  # of members that it may have
    escaped = False
    emptied_in: tuple[Loop, ...] = ()
    length: int | None = None  # of one that is sampled
    limit: int | None = None  # of a deque
    fields: tuple[str, ...] = ()  # of a named tuple
    born = 0

    def __init__(self, kind: Literal["tuple", "list", "set"], items: tuple[Value, ...], exact: bool = True) -> None:
        self.kind, self.items, self.exact = kind, items, exact


@final
class Entries(dict[object, "Value"]):
    """A dict. If it is not `exact`, it may have other keys too."""

    exact = True
    lost: tuple[Op, ...] = ()
    escaped = False
    is_dotted = False  # its keys are attributes too
    is_shared = False  # a module has made it, and others may fill it as they are imported
    factory: Value = None
    born = 0

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__, __ne__ = object.__eq__, object.__ne__


@final
class Series:
    """What a loop can run over, such as a range or a loader. `member` gets a position, and that as a value."""

    over_data = is_shuffled = False
    is_uniform = False  # its members hold no graphs, so that a training loop need not visit each
    is_endless = True  # members beyond those that are `listed` can be had
    cursor = 0

    def __init__(
        self, total: int | None, member: Callable[[int, Value], Value], holds: Value = None, listed: int = 0
    ) -> None:
        self.total, self.member, self.holds = total, member, holds
        self.listed = listed  # how many of its first members differ, so that each must be visited


@final
class Varying:
    """A number or a truth in this round. It moves by a stride with each round of some loops."""

    modulus = 0
    is_rough = False  # its strides only tell which loops it belongs to, and its flips when it may change
    flips: dict[Round, int] | None = None  # of a truth: after how many rounds it changes

    def __init__(self, value: float, strides: dict[Round, float]) -> None:
        self.value, self.strides = value, strides


class Option(NamedTuple):
    """Something that the user of the program chooses."""

    name: str
    origin: Literal["flag", "argument", "setting"]
    choices: tuple[Constant, ...] = ()


@final
class Choice(NamedTuple):
    """A constant that an option has decided."""

    value: Constant
    option: Option
    others: tuple[Constant, ...] | None = None  # the option's values that would give another; None if it is the option


@final
class Prefixed(NamedTuple):
    """A string of which only the start is known."""

    start: str


@final
class Library:
    """A name in torch or another package that is not followed, as in `torch.nn.Linear`."""

    def __init__(self, name: str) -> None:
        self.name, (self.package, _, self.last) = name, name.rpartition(".")
        self.top = name.partition(".")[0]
        self.children: dict[str, Library] = {}


@cache
def library(name: str) -> Library:
    return Library(name)


@final
class Namespace:
    shared: dict[str, Namespace] | None = None  # `global` and `nonlocal`
    volatile: frozenset[str] = frozenset()  # names that a callback may assign at any time
    is_a_model = False  # of a framework
    is_a_class = False
    receiver: Value = None
    function: Function | None = None
    on_yield: Callable[[Value], None] | None = None

    def __init__(self, path: str, names: dict[str, Value], outer: Namespace | None, born: int) -> None:
        self.path, self.names, self.outer, self.born = path, names, outer, born


@final
class Import(NamedTuple):
    """Resolved on first use, since most imports have nothing to do with a graph."""

    path: str
    module: str
    level: int
    name: str | None


@final
class GradMode(NamedTuple):
    enabled: bool | None
    at: Point
    is_inference: bool = False


@final
class Function:
    owner: Class | None = None
    binding: Literal["", "property", "static", "class"] = ""
    mode: GradMode | None = None
    is_opaque = False  # a decorator that cannot be read has wrapped it
    is_context = False
    is_generator: bool | None = None

    def __init__(self, node: ast.FunctionDef | ast.Lambda, scope: Namespace, defaults: dict[str, Value]) -> None:
        self.node, self.scope, self.defaults = node, scope, defaults
        self.running: list[Guards] = []  # under which each call that has not returned was made


@final
class Class:
    is_record = was_filled = False  # a dataclass
    is_module = False
    is_open = False  # some base cannot be read
    kind = ""  # the layer of torch's that it extends

    def __init__(self, node: ast.ClassDef, scope: Namespace, bases: list[Value]) -> None:
        self.node, self.scope, self.bases, self.members = node, scope, bases, scope.names
        inherited = [cls for base in bases if isinstance(base, Class) for cls in base.lineage]
        self.lineage: list[Class] = [self, *reversed(dict.fromkeys(reversed(inherited)))]

    def find(self, name: str) -> Value | Absent:
        for cls in self.lineage:
            if name in cls.members:
                return cls.members[name]
        return ABSENT


@final
class Object:
    """An instance of the user's class, or of one of torch's that `kind` names, or of both."""

    is_module = False
    is_open = False  # it may have attributes that were not seen
    is_blind = False  # nothing is known of what has been done with it
    escaped = False
    made: Point | None = None
    buffers: tuple[str, ...] = ()  # by name
    hooks: tuple[Value, ...] = ()
    early_hooks: tuple[Value, ...] = ()

    def __init__(self, cls: Class | None, kind: str, born: int) -> None:
        self.cls, self.kind, self.born = cls, kind, born
        self.attributes: dict[str, Value] = {}

    @property
    def is_a_framework_s(self) -> bool:
        return self.cls is not None and self.cls.scope.is_a_model and not self.is_module


@final
class Stepper:
    repeats_closure = takes_closures = is_fused = False
    escaped = False  # it may be stepped or cleared unseen
    is_open = False  # it may hold other weights too
    is_edited = False  # the program has had the lists of its groups, and may have added any weight
    has_rate_zero = False
    scheduler: Point | None = None  # that has set the rate to 0
    last_step: Action | None = None
    was_stepped = False

    def __init__(self, made: Point, time: int) -> None:
        self.made, self.time = made, time
        self.leaves: list[LeafOp] = []
        self.doubtful: list[LeafOp] = []  # that it may hold
        self.waiting: list[Tensor] = []  # that required no gradient when it got them


@final
class Method(NamedTuple):
    receiver: Value
    name: str
    function: Function | None = None


@final
class Native(NamedTuple):
    """A callable that the interpreter supplies."""

    run: Callable[[Invocation], Value]
    holds: Value = None


@final
class Generator:
    """A call of a generator function, whose body runs when something asks for its values."""

    start: Value | Absent = ABSENT  # of the `enumerate` around it

    def __init__(self, function: Function, call: Invocation, caller: Point) -> None:
        self.function, self.call, self.caller = function, call, caller


@final
class Super(NamedTuple):
    instance: Value
    owner: Class


Value: TypeAlias = (
    Constant
    | slice
    | EllipsisType
    | Tensor
    | Items
    | Entries
    | Series
    | Varying
    | Choice
    | Prefixed
    | Library
    | Namespace
    | Import
    | GradMode
    | Function
    | Class
    | Object
    | Stepper
    | Method
    | Native
    | Generator
    | Super
)


@final
class Invocation:
    is_open = False  # it may have other arguments too
    spread: Items | None = None  # all its positional arguments, where their number is not known
    rest: Value = None  # what it unpacks, where that is not known
    is_discarded = False  # its result is not used, so it exists for its effects

    def __init__(self, node: ast.AST, arguments: list[Value], options: dict[str, Value] | None = None) -> None:
        self.node, self.arguments, self.options = node, arguments, options or {}

    def given(self, position: int, name: str, default: Value = None) -> Value:
        if 0 <= position < len(self.arguments):
            return self.arguments[position]
        may_be_given = self.is_open and (position >= 0 or self.spread is None or self.rest is not self.spread)
        return self.options.get(name, Tensor() if may_be_given else default)

    def with_arguments(self, arguments: list[Value]) -> Invocation:
        call = Invocation(self.node, arguments, self.options)
        call.is_open, call.is_discarded, call.spread = self.is_open, self.is_discarded, self.spread
        call.rest = self.rest
        return call

    @property
    def values(self) -> list[Value]:
        return [*self.arguments, *self.options.values()] if self.options else self.arguments


Handler: TypeAlias = Callable[[Invocation], Value | Absent]  # of a library's function; it may not know the call


def plain(value: Value) -> Value:
    """The value without the option that decided it."""
    return value.value if type(value) is Choice else value


def parts(value: Value, into_objects: bool = True) -> list[Value]:
    """A value and all that it contains."""
    found, seen = [value], {id(value)}
    for part in found:
        inner: Iterator[Value]
        if type(part) is Tensor:
            continue
        if type(part) is Items:
            inner = iter(part.items)
        elif type(part) is Entries:
            inner = iter(part.values())
        elif type(part) is Series:
            inner = iter((part.holds,))
        elif not into_objects:
            continue
        elif type(part) is Object:
            if part is not value and part.is_a_framework_s:  # a module's trainer goes on, whoever has the module
                continue
            inner = iter(part.attributes.values())
        elif type(part) is Method:
            inner = iter((part.receiver, part.function))
        elif type(part) is Native:
            inner = iter((part.holds,))
        elif type(part) is Generator:
            inner = iter((part.function, *part.call.values))
        else:
            continue
        for member in inner:
            if type(member) not in CONSTANTS and id(member) not in seen:
                seen.add(id(member))
                found.append(member)
    return found


def tensors_in(value: Value, into_objects: bool = False) -> list[Tensor]:
    if type(value) is Tensor:
        return [value]
    return [part for part in parts(value, into_objects) if type(part) is Tensor]


def ops_in(*values: Value) -> tuple[Op, ...]:
    """All the graphs that some values may hold."""
    found: list[Op] = []
    for value in values:
        if type(value) is Tensor:
            if op := value.op or value.leaf:
                found.append(op)
        elif type(value) not in CONSTANTS:
            for part in parts(value):
                if type(part) is Tensor:
                    if op := part.op or part.leaf:
                        found.append(op)
                elif type(part) is Items or type(part) is Entries:
                    found += part.lost
    return tuple(found)


def is_live(value: Value) -> bool:
    """Whether a value has to do with graphs, now or later."""
    if type(value) is Tensor:
        return value.leaf is not None or (value.op is not None and not value.op.is_data)
    if type(value) is Items or type(value) is Entries:
        inside = parts(value, False)
        return any(part.lost if type(part) is Items or type(part) is Entries else is_live(part) for part in inside)
    return type(value) in (Object, Stepper, Function, Method, Native, Class)
