"""A stage as a loop nest: all that scheduling and code generation need, by loop number."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Ref, Stage
from diastole.compiler.nest.passes import Pass


class Role(enum.Enum):
    SPATIAL = "spatial"
    REDUCED = "reduced"
    POOLED = "pooled"
    """Spatial for the first reduction and reduced by the second. It is never tiled."""


class Use(enum.StrEnum):
    """Which port reads or writes an operand."""

    STREAMED = "streamed"
    STATIONARY = "stationary"
    VECTOR = "vector"
    RESULT = "result"


@dataclass(frozen=True)
class Loop:
    name: str = field(compare=False)
    extent: int
    role: Role
    unit: int
    """Elements per step of an instruction: 1, or the lanes, rows or columns that it lies along."""
    largest_tile: int
    """What the instructions' fields allow."""
    axes: tuple[ir.Axis, ...] = field(compare=False)
    """The stage's axes that it stands for, innermost first."""


@dataclass(frozen=True)
class Operand:
    """A tensor as one buffer sees it. Strides and offsets count elements."""

    name: str = field(compare=False)
    tensor: ir.Tensor = field(compare=False)
    use: Use
    element_bytes: int
    offset: int
    strides: tuple[int, ...]
    halo: tuple[int, ...]
    """How far along each loop its reads lie apart."""
    packed: bool = False
    """A constant that is stored tile by tile. Its strides then only say what it depends on."""
    ref: Ref | None = field(default=None, compare=False)

    @cached_property
    def loops(self) -> tuple[int, ...]:
        return tuple(loop for loop, stride in enumerate(self.strides) if stride)


@dataclass(frozen=True)
class Bound:
    """A guard, `0 <= offset + sum(strides * indices) < bound`."""

    strides: tuple[int, ...]
    offset: int
    bound: int


@dataclass(frozen=True)
class Access:
    """An element of an operand: the one `shift` further along each loop."""

    operand: int
    shift: tuple[int, ...]
    guards: tuple[Bound, ...] = ()
    pad: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Slot:
    """Room for an int32 temporary over some loops. Slot 0 holds a reduction's result."""

    number: int
    loops: tuple[int, ...]


Location: TypeAlias = Access | Slot


@dataclass(frozen=True)
class Step:
    """A pass with its operands and loops."""

    operation: Pass = field(compare=False)
    sources: tuple[Location | None, ...]
    """None stands for the pass's own immediate value."""
    out: Location
    loops: tuple[int, ...]
    """Innermost first."""
    reduced: int
    """How many of those, from the inside, it reduces."""


@dataclass(frozen=True, eq=False)
class Nest:
    """For each tile: the array or `inner` over the reduced loops, then `outer`."""

    stage: Stage
    loops: tuple[Loop, ...]
    operands: tuple[Operand, ...]
    """The result is the last."""
    lane: int | None
    depth: int | None
    product: tuple[Access, Access] | None
    """The array's streamed and stationary operands."""
    transposed: int | None
    """The source's contiguous loop, if the stage is a transposition. It then has no steps."""
    inner: tuple[Step, ...]
    outer: tuple[Step, ...]
    slots: tuple[Slot, ...]
    partial: Slot | None
    """Takes each further tile of a reduction on the vector engine."""
    table: int | None
    """The operand that holds the lookup table."""

    @cached_property
    def signature(self) -> Hashable:
        """Equal for nests that the same schedule suits."""
        return _Hashed((
            self.loops, self.operands, self.lane, self.depth, self.product, self.transposed,
            self.inner, self.outer, self.slots, self.table,
        ))  # fmt: skip

    @cached_property
    def entries(self) -> Hashable:
        """Equal for nests whose lookup tables are."""
        lookups = (step.operation.table for step in self.inner + self.outer)
        return next(((lookup.table, lookup.first) for lookup in lookups if lookup), None)

    @cached_property
    def reduced(self) -> tuple[int, ...]:
        return tuple(n for n, loop in enumerate(self.loops) if loop.role is Role.REDUCED)

    @cached_property
    def streamable(self) -> tuple[int, ...]:
        """The loops along which the array's stationary operand stays the same."""
        stays = self.operands[self.product[1].operand].strides if self.product else ()
        kept = (n for n, stride in enumerate(stays) if not stride and n != self.lane)
        return tuple(n for n in kept if n not in self.reduced)


class _Hashed:
    """A key that is hashed once."""

    def __init__(self, value: Hashable) -> None:
        self.value, self.code = value, hash(value)

    def __hash__(self) -> int:
        return self.code

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hashed) and self.value == other.value
