"""A stage as a loop nest: all that scheduling and code generation need, by loop number.

Nest       = loops, operands, Kind, then VectorStep...
Kind       = Lanewise(VectorStep...) | Product(streamed, stationary) | Filter(streamed, stationary)
               | Transposition
VectorStep = Location <- Pass(Location...)
Location   = Access(operand, guards) | Slot
"""

import dataclasses
import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias, assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Ref, Stage
from diastole.compiler.nest.passes import Pass


class Role(enum.Enum):
    SPATIAL = "spatial"
    REDUCED = "reduced"
    POOLED = "pooled"
    """Spatial for the first reduction and reduced by the second."""


class Use(enum.StrEnum):
    """Which port reads or writes an operand."""

    STREAMED = "streamed"
    STATIONARY = "stationary"
    VECTOR = "vector"
    RESULT = "result"


PORTS = tuple(Use)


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
    whole: bool = False
    """Every tile covers all of it."""


@dataclass(frozen=True)
class Rows:
    """Where an operand's rows lie in external memory. Its stride along `loop` means nothing."""

    loop: int | None
    offsets: int | tuple[int, ...]
    """In bytes: the number of the operand that holds them, or their values."""
    grain_bytes: int


@dataclass(frozen=True)
class Nibbles:
    """The format of weights in four bits."""

    depth: int
    """The loop along which two weights share a byte."""
    lane: int
    palette: tuple[int, ...] = field(compare=False)
    """The value of each code."""


@dataclass(frozen=True)
class Operand:
    """A tensor as one buffer sees it. Strides and offsets count elements."""

    name: str = field(compare=False)
    tensor: ir.Tensor = field(compare=False)
    use: Use
    bits: int
    """What an element takes, in external memory and in the scratchpad."""
    offset: int
    strides: tuple[int, ...]
    halo: tuple[int, ...]
    """How far along each loop its reads lie apart."""
    packed: bool = False
    """A constant that is stored tile by tile. Its strides then only say what it depends on."""
    ref: Ref | None = field(default=None, compare=False)
    moves: tuple[int, ...] = ()
    """For each iteration of the graph's loops around the stage, outermost first. Or empty."""
    rows: Rows | None = None
    nibbles: Nibbles | None = None

    def size_bytes(self, elements: int) -> int:
        """The bytes of so many elements. A stride or an offset converts in the same way."""
        return elements * self.bits // 8

    @cached_property
    def loops(self) -> tuple[int, ...]:
        return tuple(loop for loop, stride in enumerate(self.strides) if stride)


@dataclass(frozen=True)
class Bound:
    """A guard, `0 <= offset + sum(strides * indices) < bound`."""

    strides: tuple[int, ...]
    offset: int
    bound: int
    moves: tuple[int, ...] = ()
    """As for an operand."""


@dataclass(frozen=True)
class Access:
    """An element of an operand: the one `shift` further along each loop."""

    operand: int
    shift: tuple[int, ...]
    guards: tuple[Bound, ...] = ()
    pad: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Slot:
    """Space for an int32 temporary over some loops. Slot 0 holds a reduction's result."""

    number: int
    loops: tuple[int, ...]
    bank: int | None = None
    """Of the accumulator, unless the slots lie side by side. It counts only if none is spilled."""
    second_half: bool = False
    """It lies in the scratchpad. It takes both halves' sums as int16, and gives back the second."""


Location: TypeAlias = Access | Slot


@dataclass(frozen=True)
class VectorStep:
    """A pass with its operands and loops."""

    operation: Pass = field(compare=False)
    sources: tuple[Location | None, ...]
    """None stands for the pass's own immediate value."""
    out: Location
    loops: tuple[int, ...]
    """Innermost first."""
    reduced: int
    """How many of those, from the inside, it reduces."""


@dataclass(frozen=True)
class Lanewise:
    """The vector engine runs `steps` over the reduced loops, if there are any, into slot 0."""

    steps: tuple[VectorStep, ...] = ()
    partial: Slot | None = None
    """Takes each further tile of the reduction."""


@dataclass(frozen=True)
class Product:
    """The array sums `streamed * stationary` over the reduced loops, into slot 0."""

    streamed: Access
    stationary: Access
    depth: int
    """The loop along its rows."""
    halves: int | None = None
    """A loop of two whose sums lie side by side in slot 0, for the steps to add."""


class Slide(NamedTuple):
    """One dimension of a window: the loop that moves it, and the reduced loop of its taps."""

    outputs: int | None
    taps: int | None


@dataclass(frozen=True)
class Filter:
    """As `Product`, but each column streams its own lane of `streamed` past its own taps."""

    streamed: Access
    stationary: Access
    slides: tuple[Slide, Slide]


@dataclass(frozen=True)
class Transposition:
    """The transposer copies the first operand to the result. The nest has no steps."""

    down: int
    """The result's contiguous loop."""
    across: int
    """The source's."""


Kind: TypeAlias = Lanewise | Product | Filter | Transposition


@dataclass(frozen=True, eq=False)
class Nest:
    """For each tile: what `kind` says, and then `outer`."""

    stage: Stage
    loops: tuple[Loop, ...]
    operands: tuple[Operand, ...]
    """The result is the last."""
    lane: int | None
    """The loop along the lanes and the array's columns."""
    kind: Kind
    outer: tuple[VectorStep, ...]
    slots: tuple[Slot, ...]
    table: int | None
    """The operand that holds the lookup table."""

    @cached_property
    def signature(self) -> str:
        """Equal for nests that the same schedule suits. It refers to no tensor."""
        parts = self.loops, self.operands, self.lane, self.kind, self.outer, self.slots, self.table
        return repr(_compared(parts))

    @cached_property
    def product(self) -> Product | Filter | None:
        """The array's work."""
        return self.kind if isinstance(self.kind, Product | Filter) else None

    @cached_property
    def inner(self) -> tuple[VectorStep, ...]:
        """The steps that run for each tile of the reduced loops."""
        return self.kind.steps if isinstance(self.kind, Lanewise) else ()

    @cached_property
    def partial(self) -> Slot | None:
        return self.kind.partial if isinstance(self.kind, Lanewise) else None

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """What the array and the steps read and write in operands."""
        places: list[Location | None] = []
        if self.product:
            places += [self.product.streamed, self.product.stationary]
        for step in self.inner + self.outer:
            places += [*step.sources, step.out]
        return tuple(dict.fromkeys(place for place in places if isinstance(place, Access)))

    @cached_property
    def guards(self) -> tuple[tuple[int, Bound], ...]:
        """Each with the operand whose reads it pads."""
        return tuple((read.operand, guard) for read in self.accesses for guard in read.guards)

    def with_guards(self, change: Callable[[Bound], Bound]) -> "Nest":
        def read(access: Access) -> Access:
            return dataclasses.replace(access, guards=tuple(map(change, access.guards)))

        def changed(step: VectorStep) -> VectorStep:
            sources = (read(s) if isinstance(s, Access) else s for s in step.sources)
            return dataclasses.replace(step, sources=tuple(sources))

        match kind := self.kind:
            case Lanewise():
                kind = dataclasses.replace(kind, steps=tuple(map(changed, kind.steps)))
            case Product() | Filter():
                kind = dataclasses.replace(kind, streamed=read(kind.streamed))
            case Transposition():
                pass
            case _:
                assert_never(kind)
        return dataclasses.replace(self, kind=kind, outer=tuple(map(changed, self.outer)))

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
        stays = self.operands[self.product.stationary.operand].strides if self.product else ()
        kept = (n for n, stride in enumerate(stays) if not stride and n != self.lane)
        return tuple(n for n in kept if n not in self.reduced)


def _compared(value: object) -> object:
    """All that `==` looks at, as plain lists."""
    if isinstance(value, tuple):
        return [each if isinstance(each, int) else _compared(each) for each in value]
    kind: type = type(value)
    if names := _compared_fields(kind):
        return kind.__name__, _compared(tuple([getattr(value, name) for name in names]))
    return value.name if isinstance(value, enum.Enum) else value


@cache
def _compared_fields(kind: type) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [each.name for each in fields if each.compare]
