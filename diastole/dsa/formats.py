"""Where each field of each instruction lies in its 16-byte words, derived from `isa`.

The encoder, the decoder, the RTL and the ISA page all read these tables.

Word 0 starts with the header. Each of the next few words starts with an *anchor*: one value that
the dispatcher adds a register to, with the banks that go with it. So the dispatcher needs one
adder and treats all opcodes alike. The other fields fill the bits that are left, in order.
"""

import dataclasses
import enum
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, TypeAlias

from diastole.dsa import isa
from diastole.dsa.hardware import Hardware

WORD_BYTES = 16
WORD_BITS = 8 * WORD_BYTES
PC_BITS = 24
"""Width of a word's number in the image."""
FETCH_OPCODE = 0
"""Illegal in a program, so it marks the loads that the dispatcher makes up to fetch a page."""

PAUSE_BITS = 3
"""Width of a transfer's `pauses`, which the encoder works out for a machine with `paced_bursts`."""

KINDS = {opcode: kind for kind, opcode in isa.OPCODES.items()}
_OPTIONAL_FIELDS = {
    kind: [field for field in dataclasses.fields(kind) if "knob" in field.metadata]
    for kind in isa.OPCODES
}

HEADER = {"opcode": 4, "flip": 4, "fence": 1}
ANCHOR = {"value": 32, "register": 4, "phase": 4, "first_bank": 6, "bank_count": 6, "wide": 1}
"""`wide` says that the banks are the accumulator's."""

Path: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class Field:
    """One number in an instruction."""

    path: Path
    """The attribute names and tuple indices that lead to it."""
    bits: isa.Bits
    kind: type
    """int, bool or an enumeration."""
    pieces: tuple[tuple[int, int], ...]
    """The first bit and the width of each piece, low piece first."""

    @property
    def width(self) -> int:
        return sum(width for _, width in self.pieces)

    @property
    def name(self) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return "".join(parts)[1:]


@dataclass(frozen=True)
class Format:
    """The layout of one opcode.

    Beside the fields of `isa` there are `opcode`, each place's `wide`, `present` for each operand
    that may be None, and each source's `immediate`, which says that `place.address` holds the value
    itself.
    """

    fields: tuple[Field, ...]
    anchors: int
    """Words 1 to `anchors` start with an anchor."""
    words: int


@dataclass(frozen=True)
class Paging:
    """How the instruction buffer is filled."""

    page_words: int
    pages: int
    """The buffer is a ring that holds the pages that were fetched last."""
    pages_ahead: int
    reach_words: int
    """An instruction is read once this many words from its start are there: the longest format."""


def opcodes(hardware: Hardware) -> dict[type[isa.Instruction], int]:
    """The instructions that `hardware` has."""
    return _opcodes(hardware.features)


def _opcodes(features: tuple[str, ...]) -> dict[type[isa.Instruction], int]:
    absent = [kind for kind, knob in isa.OPCODE_KNOBS.items() if knob not in features]
    return {kind: opcode for kind, opcode in isa.OPCODES.items() if kind not in absent}


def missing_knob(instruction: isa.Instruction, hardware: Hardware) -> str | None:
    """A switch that `instruction` needs and `hardware` lacks."""
    kind = type(instruction)
    needed = [isa.OPCODE_KNOBS[kind]] if kind in isa.OPCODE_KNOBS else []
    for field in _OPTIONAL_FIELDS[kind]:
        if getattr(instruction, field.name) != field.default:
            needed.append(field.metadata["knob"])
    return next((knob for knob in needed if knob not in hardware.features), None)


def instruction_format(kind: type[isa.Instruction], hardware: Hardware) -> Format:
    """The layout of `kind` on `hardware`."""
    return _lay_out(isa.OPCODES[kind], hardware.address_bits, hardware.features)


def slot_words(engine: isa.Engine, hardware: Hardware) -> int:
    """The size of one entry of an engine's queue: its longest instruction."""
    return _slot_words(engine, hardware.address_bits, hardware.features)


@cache
def _slot_words(engine: isa.Engine, address_bits: int, features: tuple[str, ...]) -> int:
    own = (opcode for kind, opcode in _opcodes(features).items() if isa.ENGINES.get(kind) is engine)
    return max(_lay_out(opcode, address_bits, features).words for opcode in own)


@lru_cache(maxsize=64)
def paging(hardware: Hardware) -> Paging:
    """The pages of `hardware`'s instruction buffer."""
    words = hardware.instruction_kib * 1024 // WORD_BYTES
    page_words = min(32, words // 4)
    pages = words // page_words
    reach_words = max(instruction_format(kind, hardware).words for kind in opcodes(hardware))
    return Paging(page_words, pages, min(pages // 4, 4), reach_words)


@cache
def field_types(kind: type) -> dict[str, Any]:
    """The annotation of each field of a dataclass of `isa`."""
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def optional_type(annotation: Any) -> Any:
    """`X` if `annotation` is `X | None`, and otherwise None."""
    members = typing.get_args(annotation)
    return members[0] if types.NoneType in members else None


class _Leaf(NamedTuple):
    """A field before it is placed."""

    path: Path
    bits: isa.Bits = isa.Bits(1)
    kind: type = bool
    anchor_part: str | None = None


def _leaves(annotation: Any, path: Path) -> Iterator[_Leaf]:
    if annotation == isa.Source:
        yield _Leaf((*path, "immediate"))
        yield from _leaves(isa.Stream, path)
    elif optional_type(annotation):
        yield _Leaf((*path, "present"))
        yield from _leaves(optional_type(annotation), path)
    elif typing.get_origin(annotation) is Annotated:
        inner, note = typing.get_args(annotation)
        if isinstance(note, isa.Length):
            for index in range(note.items):
                yield from _leaves(typing.get_args(inner)[0], (*path, index))
        else:
            yield _Leaf(path, note, int)
    elif annotation is bool:
        yield _Leaf(path)
    elif issubclass(annotation, enum.IntEnum):
        yield _Leaf(path, isa.Bits(int(max(annotation)).bit_length()), annotation)
    else:
        yield from _members(annotation, path)


def _members(kind: type, path: Path) -> Iterator[_Leaf]:
    members = field_types(kind)
    anchored = "register" in members
    for name, annotation in members.items():
        if anchored and name in ("address", "offset"):
            yield _Leaf((*path, name), isa.Bits(32, signed=True, wraps=True), int, "value")
        elif anchored and name in ANCHOR:
            yield _Leaf((*path, name), isa.Bits(ANCHOR[name]), int, name)
        else:
            yield from _leaves(annotation, (*path, name))
    if kind is isa.Place:
        yield _Leaf((*path, "wide"), anchor_part="wide")


def _piece(layout: dict[str, int], name: str, word: int) -> tuple[tuple[int, int], ...]:
    before = list(layout)[: list(layout).index(name)]
    return ((word * WORD_BITS + sum(layout[other] for other in before), layout[name]),)


@cache
def _lay_out(opcode: int, address_bits: int, features: tuple[str, ...]) -> Format:
    kind = KINDS[opcode]
    absent = [each.name for each in _OPTIONAL_FIELDS[kind] if each.metadata["knob"] not in features]
    leaves = [_Leaf(("opcode",), isa.Bits(HEADER["opcode"]), int), *_members(kind, ())]
    leaves = [leaf for leaf in leaves if leaf.path[0] not in absent]
    if issubclass(kind, isa.Transfer) and "paced_bursts" in features:
        leaves.append(_Leaf(("pauses",), isa.Bits(PAUSE_BITS), int))
    anchors = [leaf.path[:-1] for leaf in leaves if leaf.anchor_part == "value"]
    # The dispatcher's own operands are whole 32-bit lanes: `Next` has register n's step in lane n.
    position = sum(HEADER.values()) if kind in isa.ENGINES else 32
    fields = []
    for path, bits, leaf_kind, part in leaves:
        if part is not None:
            pieces = _piece(ANCHOR, part, 1 + anchors.index(path[:-1]))
        elif path[0] in HEADER:
            pieces = _piece(HEADER, str(path[0]), 0)
        else:
            named = {"address": address_bits, "size": address_bits + 1}
            left = bits.width if isinstance(bits.width, int) else named[bits.width]
            pieces = ()
            while left:
                if position % WORD_BITS == 0 and position // WORD_BITS <= len(anchors):
                    position += sum(ANCHOR.values())
                width = min(left, WORD_BITS - position % WORD_BITS)
                pieces += ((position, width),)
                position, left = position + width, left - width
        fields.append(Field(path, bits, leaf_kind, pieces))
    return Format(tuple(fields), len(anchors), max(-(-position // WORD_BITS), 1 + len(anchors)))
