"""What the probes have measured on a replay of a step."""

from __future__ import annotations

from collections.abc import Set
from typing import Literal, NamedTuple

from gradwhy.trace.nan_origins import Limit
from gradwhy.trace.places import Frame, Site

Shape = tuple[int, ...]
Test = Literal["samples", "future", "derivatives"]
# Of a test, from the best to the worst. "deliberate": it showed something, in a way that is usually meant.
Outcome = Literal["passed", "deliberate", "unprobed", "failed"]
# How the axis of the samples is known: a `DataLoader` made it, an index drew it, graphs were pooled along it, the
# targets are shifted along the other axis, or it is the one that the targets have.
Source = Literal["loader", "index", "pooling", "shift", "targets"]
MixKind = Literal["reshape", "order", "index", "repeat", "sequence", "softmax", "mean", "norm", "state"]
# In the last two the second derivative is wrong.
Pattern = Literal[
    "ignores-incoming", "swapped", "transposed", "ignores-factor", "extra-component", "no-curvature", "curvature"
]


class Operation(NamedTuple):
    name: str
    site: Site
    given: Shape = ()
    made: Shape = ()
    layer: Site | None = None  # where the weights that it uses were made


class Batch(NamedTuple):
    shape: Shape
    axis: int
    source: Source
    site: Site | None

    @property
    def size(self) -> int:
        return self.shape[self.axis]


class Dependence(NamedTuple):
    """How much each output, a row, changes with each input, a column."""

    unit: Literal["sample", "position"]
    rows: tuple[tuple[float, ...], ...]  # as shares of the largest
    first: int = 0  # the number of the first row and column
    shift: int = 0  # from a position to its target

    def is_forbidden(self, row: int, column: int) -> bool:
        return row != column if self.unit == "sample" else column >= row + self.shift


class Mixed(NamedTuple):
    """The outputs for some samples changed when only the inputs of others did."""

    kind: MixKind
    operation: Operation
    axis: int | None  # of the samples, in what the operation is given
    batch: Batch
    meeting: Site | None  # where values of two samples are first combined, if that is elsewhere
    loss: Site
    share: float  # of the change in the altered samples' own outputs; for a state, of the outputs' size
    dependence: Dependence | None = None


class Mask(NamedTuple):
    """A constant over pairs of positions, on the way of a leak."""

    made: Site | None
    used: Operation
    flaw: Literal["added", "open", "unused"]  # its numbers are too small; it leaves the target open; it has no effect
    largest: float = 0.0  # in size, of its numbers


class Leaked(NamedTuple):
    """An output changed when only the element that it is scored against did."""

    operation: Operation
    mask: Mask | None
    shift: int  # of the targets against the inputs
    length: int
    ahead: int  # the farthest that an output was seen to look
    leaking: int  # of the positions that were tested
    tested: int
    loss: Site
    dependence: Dependence | None = None


class Misderived(NamedTuple):
    """What a custom `Function`'s backward returned is not the derivative of its forward."""

    function: str
    backward: Frame  # its first line
    call: Site
    positions: tuple[int, ...]  # among the arguments of `apply`, of the inputs whose gradients have the same pattern
    argument: str  # the first of them
    error: float  # relative to the true gradient
    tolerance: float
    dtype: str
    method: Literal["autograd", "differences"]
    pattern: Pattern | None = None
    other: str | None = None  # the argument that it ignores, or whose gradient it returns
    incoming: float | None = None  # if that is one number
    is_elementwise: bool = False  # its one output has the input's shape
    derived: Site | None = None  # the call that took the first derivative


class Deliberate(NamedTuple):
    """A probe has shown something that is not one of the known mistakes."""

    test: Test
    name: str  # of the operation, or of the `Function`
    site: Site


class Unprobed(NamedTuple):
    """What could not be tested, and why."""

    tests: Set[Test]
    # "rounding": an output moved, but no more than rounding may move it. "unmoved": weights were still zero.
    # "meeting": the samples meet by design.
    reason: Limit | Literal["rounding", "unmoved", "meeting"]
    function: str | None = None


Probed = Mixed | Leaked | Misderived
