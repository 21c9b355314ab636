"""The algorithm level: tensors defined in index notation, with no word about hardware.

    Tensor = Input | Constant | Persistent(initial) | Computed(axes, body: Expr) | Reshaped(source)
           | Gathered(source, positions) | Updated(source, part, position) | State | Iterated
    Expr   = Literal | Position(Index) | Read(tensor, Index..., pad) | Binary | Scale | Select
           | Lookup | Reduce(axes)
    Index  = offset + sum(coefficient * (Axis | Index // n | Index % n))

Every value is an int32, and a computed tensor saturates it to its type. Tensors, axes and
expressions compare by identity. Graphs can be thousands of tensors deep, so walks over tensors do
not recurse.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.compiler.ordering import post_order
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

Array = npt.NDArray[Any]


class DType(enum.Enum):
    """How a tensor's elements are stored. The value is NumPy's name."""

    I8 = "int8"
    I16 = "int16"
    I32 = "int32"

    @cached_property
    def size_bytes(self) -> int:
        return np.dtype(self.value).itemsize

    @cached_property
    def low(self) -> int:
        return -(1 << (8 * self.size_bytes - 1))

    @cached_property
    def high(self) -> int:
        return -self.low - 1


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop variable from 0 to `extent - 1`."""

    extent: int
    name: str = ""


@dataclass(frozen=True)
class Divided:
    """`index // divisor`, or `index % divisor` if `remainder`, as in Python. The divisor is > 1."""

    index: Index
    divisor: int
    remainder: bool


@dataclass(frozen=True)
class Index:
    """`offset` plus each term times its coefficient. No term repeats or has coefficient 0."""

    terms: tuple[tuple[Axis | Divided, int], ...] = ()
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Expr:
    """An int32 value at each point of some axes."""

    def operands(self) -> tuple[Expr, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    value: int


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """An index used as a value."""

    index: Index


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """An element. With a `pad`, indices may leave the tensor, and the read gives `pad` there."""

    tensor: Tensor
    indices: tuple[Index, ...]
    pad: int | None = None


@dataclass(frozen=True, eq=False)
class Binary(Expr):
    """`fixed.alu(op, a, b)`."""

    op: Alu
    a: Expr
    b: Expr

    def operands(self) -> tuple[Expr, ...]:
        return self.a, self.b


@dataclass(frozen=True, eq=False)
class Scale(Expr):
    """`fixed.scale(...)`. Also `a * b` (FLOOR, shift 0) and `a >> n` (FLOOR, multiplier 1)."""

    value: Expr
    multiplier: Expr
    shift: Expr
    rounding: Rounding

    def operands(self) -> tuple[Expr, ...]:
        return self.value, self.multiplier, self.shift


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """`chosen` where `condition` is not zero, `otherwise` elsewhere."""

    condition: Expr
    chosen: Expr
    otherwise: Expr

    def operands(self) -> tuple[Expr, ...]:
        return self.condition, self.chosen, self.otherwise


@dataclass(frozen=True, eq=False)
class Lookup(Expr):
    """`table[index - first]`, with the index clamped to the table's 1 to 256 int32 entries."""

    table: tuple[int, ...]
    index: Expr
    first: int = 0

    def operands(self) -> tuple[Expr, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`body` combined over `axes`; a sum wraps. It may stand anywhere, in another one too."""

    op: Combine
    body: Expr
    axes: tuple[Axis, ...]

    def operands(self) -> tuple[Expr, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A dense row-major array. Names need not be unique, except among inputs."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    layer: str = field(default="", kw_only=True)
    """The model's layer that this belongs to, for reports. Empty means its own name."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def sources(self) -> tuple[Tensor, ...]:
        """The tensors that this one is made from."""
        return ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.dtype.value}{list(self.shape)}>"


@dataclass(frozen=True, eq=False, repr=False)
class Input(Tensor):
    """Given at run time."""


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Tensor):
    """Known at compile time. `make` runs on first use, so timing a model builds no weights."""

    make: Callable[[], Array]
    prunable: bool = field(default=False, kw_only=True)
    """Whether its values are real and at hand, so that the compiler may look for zeros in them."""

    @cached_property
    def data(self) -> Array:
        return self.make()


@dataclass(frozen=True, eq=False, repr=False)
class Persistent(Tensor):
    """What the run before left here, or `initial` in the first run."""

    initial: Constant


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Tensor):
    """`body` at each point of `axes`, one per dimension, saturated to the type."""

    axes: tuple[Axis, ...]
    body: Expr

    def sources(self) -> tuple[Tensor, ...]:
        reads = (node.tensor for node in walk(self.body) if isinstance(node, Read))
        return tuple(dict.fromkeys(reads))


@dataclass(frozen=True, eq=False, repr=False)
class Reshaped(Tensor):
    """The elements of `source` in the same order, under another shape. It costs nothing."""

    source: Tensor

    def sources(self) -> tuple[Tensor, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False, repr=False)
class Gathered(Tensor):
    """The rows of `source` along `dimension` that `positions` names, each clamped to the range."""

    source: Tensor
    positions: Tensor
    dimension: int

    def sources(self) -> tuple[Tensor, ...]:
        return self.source, self.positions


@dataclass(frozen=True, eq=False, repr=False)
class Updated(Tensor):
    """`source` with `part` in place of its rows from `position` on, clamped so that `part` fits."""

    source: Tensor
    part: Tensor
    position: Tensor
    dimension: int

    def sources(self) -> tuple[Tensor, ...]:
        return self.source, self.part, self.position


@dataclass(frozen=True, eq=False, repr=False)
class State(Tensor):
    """What a step of an `Iteration` is given: a state, or its row of a sequence."""


@dataclass(frozen=True, eq=False)
class Iteration:
    """`states = initial`, then `steps` times `states = updated`, all at once.

    The three match in shape and type. `updated` may read any tensor outside the iteration too,
    and may hold further iterations. In step t, `rows` are row t of `sequences`, and `results`
    become row t of their stacks. With `reverse`, t counts down.
    """

    initial: tuple[Tensor, ...]
    states: tuple[State, ...]
    updated: tuple[Tensor, ...]
    steps: int
    sequences: tuple[Tensor, ...] = ()
    rows: tuple[State, ...] = ()
    results: tuple[Tensor, ...] = ()
    reverse: bool = False

    @property
    def arguments(self) -> tuple[State, ...]:
        return self.states + self.rows


@dataclass(frozen=True, eq=False, repr=False)
class Iterated(Tensor):
    """Number `position` of what an iteration gives: its last states, and then its stacks."""

    iteration: Iteration
    position: int

    def sources(self) -> tuple[Tensor, ...]:
        loop = self.iteration
        return loop.initial + loop.sequences + loop.updated + loop.results


def walk(root: Expr) -> Iterator[Expr]:
    """Each node under `root` once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, iter(root.operands()))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if operands := node.operands():
                    stack.append((node, iter(operands)))
                    break
                yield node
        else:
            yield stack.pop()[0]


def in_order(outputs: Iterable[Tensor]) -> list[Tensor]:
    """`outputs` and all that they are made from, steps of iterations included, sources first."""
    return post_order(outputs, lambda tensor: tensor.sources())
