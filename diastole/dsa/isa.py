"""The instruction set: each field once, with its width and meaning.

A program means what running its instructions one after another means. Loops are listed innermost
first, and a count of 1 leaves a loop unused. What an instruction does to timing depends only on its
counts, its kinds of operand, its strides and the banks that it names: never on an address, a
register, a guard or data.

A field or an instruction that belongs to a knob exists only on machines that have it. Such fields
come last, so that the others lie where they do on a machine without them.
"""

import enum
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Alu, Rounding

REGISTERS = 16
"""Offset registers, 32 bits each and zero at the start. Register 0 stays zero."""
PHASES = 16
"""One-bit double-buffer selectors, zero at the start. Phase 0 stays zero."""
REPEAT_DEPTH = 8
TRANSFER_LOOPS = 3
STREAM_LOOPS = 2
MATRIX_LOOPS = 6
VECTOR_LOOPS = 5
TRANSPOSE_LOOPS = 3
GUARDS = 2
TABLE_ENTRIES = 256
COUNT_BITS = 12
MAX_COUNT = (1 << COUNT_BITS) - 1
GUARD_STRIDE_BITS = 16
FILTER_STEP_BITS = 4
MAX_FILTER_STEP = (1 << FILTER_STEP_BITS) - 1
PALETTE_ENTRIES = 16


@dataclass(frozen=True)
class Bits:
    """A field's width: a number, or `Hardware.address_bits` ("address") or one more ("size").

    A field that `wraps` takes any integer modulo 2**width. Others must fit, signed or not.
    """

    width: int | Literal["address", "size"]
    signed: bool = False
    wraps: bool = False


@dataclass(frozen=True)
class Length:
    """How many items a tuple field has."""

    items: int


Address: TypeAlias = Annotated[int, Bits("address", signed=True, wraps=True)]
Size: TypeAlias = Annotated[int, Bits("size")]
Word: TypeAlias = Annotated[int, Bits(32, signed=True, wraps=True)]
Unsigned: TypeAlias = Annotated[int, Bits(32)]
Count: TypeAlias = Annotated[int, Bits(COUNT_BITS)]
Register: TypeAlias = Annotated[int, Bits(4)]
Phase: TypeAlias = Annotated[int, Bits(4)]
Bank: TypeAlias = Annotated[int, Bits(6)]
Lanes: TypeAlias = Annotated[int, Bits(8)]
LoopIndex: TypeAlias = Annotated[int, Bits(3)]
GuardStride: TypeAlias = Annotated[int, Bits(GUARD_STRIDE_BITS, signed=True)]
Int8: TypeAlias = Annotated[int, Bits(8, signed=True)]
FilterStep: TypeAlias = Annotated[int, Bits(FILTER_STEP_BITS)]


class Engine(enum.IntEnum):
    LOAD = 0
    MATRIX = 1
    VECTOR = 2
    STORE = 3


class Region(enum.IntEnum):
    """The base registers. Each holds an external address aligned to 4 KiB."""

    CONSTANTS = 0
    WORKSPACE = 1
    INPUTS = 2
    OUTPUTS = 3


class Storage(enum.IntEnum):
    """Where a vector operand lives. Scratchpad values are little-endian, at any byte address."""

    I8 = 0
    I16 = 1
    I32 = 2
    ACCUMULATOR = 3


class Product(enum.IntEnum):
    """The multiply stage of the vector engine. The first three are `fixed.Rounding`."""

    FLOOR = Rounding.FLOOR.value
    ONCE = Rounding.ONCE.value
    TWICE = Rounding.TWICE.value
    SELECT = 3
    """`c` where the value is not zero, `d` elsewhere."""


class Combine(enum.IntEnum):
    """The operations of the vector engine's second adder and of its reduction."""

    ADD = 0
    MIN = 1
    MAX = 2


@dataclass(frozen=True, slots=True)
class Place:
    """An on-chip operand: where it starts and the banks that its instruction owns for it.

    Scratchpad addresses count bytes; accumulator addresses count vectors of `vector_lanes` int32.
    The start is `address + registers[register]`. While `phase` is set, the start and the banks
    both move up by `bank_count` banks. Every element that is read unguarded on an active lane, or
    written, must lie in those banks; an engine never touches others.
    """

    address: Address
    first_bank: Bank
    bank_count: Bank
    register: Register = 0
    phase: Phase = 0


@dataclass(frozen=True, slots=True)
class Guard:
    """A padded read: an element is real if `0 <= position < bound`, and the pad value if not.

    `position = offset + registers[register] + sum(strides * loop indices)`, plus the lane's
    number if `per_lane`, in 32-bit two's complement. Unused strides are zero.
    """

    offset: Word = 0
    bound: Annotated[int, Bits(31)] = 1
    strides: Annotated[tuple[GuardStride, ...], Length(MATRIX_LOOPS)] = (0,) * MATRIX_LOOPS
    per_lane: bool = False
    register: Register = 0


NO_GUARDS = (Guard(),) * GUARDS


@dataclass(frozen=True, slots=True)
class Span:
    """How many lanes are active: `full`, but `last` in the last iteration of loop `loop`."""

    full: Lanes
    last: Lanes
    loop: LoopIndex = 0


@dataclass(frozen=True, slots=True)
class Filter:
    """Makes each column of the array a filter, `depth` points long, over its own byte of `x`.

    A pass streams a raster of points, `line` to a line, each the `width` bytes at `x`. The inner
    two strides of `x` and of the guards move by a point and by a line, and the guards' lanes are
    the columns. The inner two loops, and their strides of `out`, count outputs:

        out[o0, o1] = sum over k < depth of weight[k] * point[first + k]
        first = o1 * steps[1] * line + o0 * steps[0]

    With `j1, j0 = divmod(k, line)`, `weight[k]` is the `width` bytes at `w + j0 * w_row_stride +
    j1 * w_line_stride` if `j0 < taps`, and zero if not. The stream ends with its last output.

    Each output begins in its own line, but may run on into the next. So one column of padding can
    be the right border of a line and the left border of the next.
    """

    line: Count
    taps: Lanes
    w_line_stride: Address = 0
    steps: Annotated[tuple[FilterStep, ...], Length(STREAM_LOOPS)] = (1, 1)


@dataclass(frozen=True, slots=True)
class Palette:
    """The values of 4-bit weights.

    Rows `2 * i` and `2 * i + 1` of a tile are the low and the high halves of the `width` bytes at
    `w + i * w_row_stride`. Each half is an index into `values`.
    """

    values: Annotated[tuple[Int8, ...], Length(PALETTE_ENTRIES)]


INT4 = Palette((*range(8), *range(-8, 0)))
"""Two's complement."""


@dataclass(frozen=True, slots=True)
class Transfer:
    """The fields of `Load` and `Store`: a nest of runs of `run_bytes` consecutive bytes.

    A run starts at `offset + registers[register] + sum(strides * indices)` in its region. It
    always takes `beats` bus beats from that address rounded down to the bus width, which must
    cover it, so cycles do not depend on alignment. A beat outside `[0, limit)` of the region goes
    to a beat near the region's start instead: a load then gets unspecified bytes (a halo, which
    guards hide), and a store sets no strobe.
    """

    region: Region
    offset: Word
    register: Register
    limit: Unsigned
    place: Place
    run_bytes: Size
    beats: Size
    counts: Annotated[tuple[Count, ...], Length(TRANSFER_LOOPS)]
    strides: Annotated[tuple[Word, ...], Length(TRANSFER_LOOPS)]
    place_strides: Annotated[tuple[Address, ...], Length(TRANSFER_LOOPS)]
    fence: bool = False
    """A load waits for every earlier store's response; a store, for every earlier load."""
    flip: Phase = 0
    """This phase toggles before the instruction's places are worked out."""


@dataclass(frozen=True, slots=True)
class Load(Transfer):
    """Copy external memory to the scratchpad."""

    coded: bool = field(default=False, metadata={"knob": "weight_coding"})
    """For a load: each run is `beats` whole beats of code, which expand to `run_bytes`."""


@dataclass(frozen=True, slots=True)
class Store(Transfer):
    """Copy the scratchpad to external memory."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """Stream rows of int8 `x` through stationary int8 tiles of `w`, into the accumulator.

    Each iteration of the outer four loops is a pass with one tile: its row `i < depth` is the
    `width` bytes at `w + i * w_row_stride`, and the rest of the array holds zero. Each iteration of
    the inner two reads `depth` bytes at `x` and gives `cols` sums to the accumulator row at `out`.
    Within a pass, no two of those rows are the same.

    Sums replace the row while the `reduce_loops` loops after the inner two are all in their first
    iteration, unless `accumulate`; otherwise they are added to it.
    """

    counts: Annotated[tuple[Count, ...], Length(MATRIX_LOOPS)]
    x: Place
    x_strides: Annotated[tuple[Address, ...], Length(MATRIX_LOOPS)]
    w: Place
    w_strides: Annotated[tuple[Address, ...], Length(MATRIX_LOOPS - STREAM_LOOPS)]
    w_row_stride: Address
    out: Place
    """In the accumulator. It and its strides are whole rows: multiples of cols / vector_lanes."""
    out_strides: Annotated[tuple[Address, ...], Length(MATRIX_LOOPS)]
    depth: Span
    """Active array rows. Its loop, like that of `width`, is one of the outer four: 2 to 5."""
    width: Span
    reduce_loops: LoopIndex = 0
    accumulate: bool = False
    guards: Annotated[tuple[Guard, ...], Length(GUARDS)] = NO_GUARDS
    """On `x`. Its lanes are the array's rows."""
    pad: Int8 = 0
    flip: Phase = 0
    filter: Filter | None = field(default=None, metadata={"knob": "filter_mode"})
    """With it `depth` is the same in every pass, and there is no palette."""
    palette: Palette | None = field(default=None, metadata={"knob": "int4_weights"})


@dataclass(frozen=True, slots=True)
class Stream:
    """A vector operand in memory: consecutive elements, one per lane."""

    storage: Storage
    place: Place
    strides: Annotated[tuple[Address, ...], Length(VECTOR_LOOPS)]
    broadcast: bool = False
    """Every lane gets the first element. Only for reads of the scratchpad."""


Source: TypeAlias = Stream | Word
"""A stream, or one value for every lane."""


@dataclass(frozen=True, slots=True)
class Vector:
    """Send every point of a loop nest down the vector pipeline.

        v = alu(a if guards hold else pad, b) << lift
        v = product(v, c, d)                  v * c / 2**d, or a select
        v = combine(v, e)
        v = reduce(v)                         over the `reduce_loops` innermost loops,
                                              and over the active lanes if `across_lanes`
        v = min(max(v, low), high)
        v = table[v & 255]                    if `lookup`
        out = v                               its low bytes

    The defaults pass `a` through. Inactive lanes add nothing to a reduction. A write covers the
    lanes that are active at the last point of its reduction, or lane 0 alone if `across_lanes`;
    the strides of `out` in reduced loops are zero. No point may read what an earlier one wrote.

    A source is read only when a loop moves it: at the first point, and when a loop at or outside
    its innermost non-zero stride steps. Each cycle serves one accumulator vector and one
    scratchpad window.
    """

    counts: Annotated[tuple[Count, ...], Length(VECTOR_LOOPS)]
    lanes: Span
    out: Stream
    a: Source
    alu: Alu = Alu.PASS
    b: Source = 0
    lift: Annotated[int, Bits(5)] = 0
    product: Product = Product.FLOOR
    c: Source = 1
    d: Source = 0
    combine: Combine = Combine.ADD
    e: Source = 0
    reduce: Combine = Combine.ADD
    reduce_loops: LoopIndex = 0
    across_lanes: bool = False
    low: Word = INT32_MIN
    high: Word = INT32_MAX
    lookup: bool = False
    guards: Annotated[tuple[Guard, ...], Length(GUARDS)] = NO_GUARDS
    """On `a`. They are worked out at every point, whether or not `a` is read again."""
    pad: Word = 0
    flip: Phase = 0

    @property
    def streams(self) -> list[Stream]:
        """The sources that are in memory."""
        sources = (self.a, self.b, self.c, self.d, self.e)
        return [source for source in sources if isinstance(source, Stream)]


@dataclass(frozen=True, slots=True)
class Transpose:
    """Transpose a nest of byte blocks in the scratchpad, on the vector engine.

    A block is `height` rows of `width` bytes, each at most `vector_lanes`. It becomes `width` rows
    of `height` bytes. The bytes read and the bytes written do not overlap.
    """

    counts: Annotated[tuple[Count, ...], Length(TRANSPOSE_LOOPS)]
    height: Lanes
    width: Lanes
    source: Place
    source_row_stride: Address
    source_strides: Annotated[tuple[Address, ...], Length(TRANSPOSE_LOOPS)]
    out: Place
    out_row_stride: Address
    out_strides: Annotated[tuple[Address, ...], Length(TRANSPOSE_LOOPS)]
    flip: Phase = 0


@dataclass(frozen=True, slots=True)
class Table:
    """Fill every lane's table with 256 consecutive scratchpad elements, sign-extended."""

    source: Place
    storage: Storage


@dataclass(frozen=True, slots=True)
class SetRegister:
    """Set register `target` to the int32 at `source` in the scratchpad. The dispatcher waits.

    A register that any `SetRegister` of a program names is a run-time register. It may offset
    transfers and guards, but no `Place`. A store through it drops the beats outside its limit.
    """

    target: Register
    source: Place


@dataclass(frozen=True, slots=True)
class Repeat:
    """Run the instructions up to the matching `Next` `count` times, at least once."""

    count: Unsigned


@dataclass(frozen=True, slots=True)
class Next:
    """End an iteration, the last one too: add `steps` to registers 1 and up."""

    steps: Annotated[tuple[Word, ...], Length(REGISTERS - 1)]


@dataclass(frozen=True, slots=True)
class Halt:
    """Wait for every engine, then raise the interrupt."""


Instruction: TypeAlias = (
    Load | Store | Matrix | Vector | Transpose | Table | SetRegister | Repeat | Next | Halt
)

OPCODES: dict[type[Instruction], int] = {
    Load: 1,
    Store: 2,
    Matrix: 3,
    Vector: 4,
    Transpose: 5,
    Table: 6,
    Repeat: 7,
    Next: 8,
    Halt: 9,
    SetRegister: 10,
}
"""Zero and every other value are illegal."""

OPCODE_KNOBS: dict[type[Instruction], str] = {SetRegister: "runtime_addresses"}
"""The instructions that are illegal while a switch is off."""

ENGINES: dict[type[Instruction], Engine] = {
    Load: Engine.LOAD,
    Store: Engine.STORE,
    SetRegister: Engine.STORE,
    Matrix: Engine.MATRIX,
    Vector: Engine.VECTOR,
    Transpose: Engine.VECTOR,
    Table: Engine.VECTOR,
}
"""The dispatcher runs the others itself."""
