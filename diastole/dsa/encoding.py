"""Instructions to the image that the accelerator fetches, and back."""

import itertools
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from diastole.dsa import bus, isa
from diastole.dsa.errors import UserError
from diastole.dsa.formats import (
    HEADER,
    KINDS,
    PC_BITS,
    WORD_BYTES,
    Field,
    Path,
    field_types,
    instruction_format,
    missing_knob,
    opcodes,
    optional_type,
    paging,
)
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program


def encode(program: Program) -> bytes:
    """The program's image, padded to cover every page that the accelerator may prefetch."""
    hardware = program.hardware
    size_bytes = image_bytes(program.instructions, hardware)
    pauses, parts = bus.pauses(program.instructions, hardware), []
    for index, instruction in enumerate(program.instructions):
        try:
            parts.append(encode_instruction(instruction, hardware, pauses.get(index, 0)))
        except UserError as error:
            raise UserError(f"Instruction {index}: {error}") from None
    return b"".join(parts).ljust(size_bytes, b"\0")


def image_bytes(instructions: Sequence[isa.Instruction], hardware: Hardware) -> int:
    """The size of the image that `encode` makes."""
    pages = paging(hardware)
    words = instruction_offsets(instructions, hardware)[-1] // WORD_BYTES
    page_count = (words + pages.reach_words - 2) // pages.page_words + pages.pages_ahead + 1
    if page_count * pages.page_words >= 1 << PC_BITS:
        raise UserError(
            f"The program has {words * WORD_BYTES} bytes of instructions and the accelerator "
            f"addresses {WORD_BYTES << PC_BITS}. Use larger memories or split the workload."
        )
    return page_count * pages.page_words * WORD_BYTES


def instruction_offsets(instructions: Sequence[isa.Instruction], hardware: Hardware) -> list[int]:
    """Each instruction's byte offset in the image, and then the end of the last."""
    sizes = {kind: instruction_format(kind, hardware).words * WORD_BYTES for kind in isa.OPCODES}
    return [0, *itertools.accumulate(sizes[type(instruction)] for instruction in instructions)]


def encode_instruction(instruction: isa.Instruction, hardware: Hardware, pauses: int = 0) -> bytes:
    """One instruction's words. A value that does not fit its field is refused."""
    kind = type(instruction)
    if knob := missing_knob(instruction, hardware):
        raise UserError(f"this {kind.__name__} needs a machine with {knob} = true.")
    layout = instruction_format(kind, hardware)
    values: dict[Path, int] = {("opcode",): isa.OPCODES[kind], ("pauses",): pauses}
    _flatten(instruction, kind, (), values)
    if isinstance(instruction, isa.Matrix):
        values["out", "wide"] = True
    packed = 0
    for field in layout.fields:
        value = values.get(field.path, 0)
        _check_range(kind, field, value)
        for first, width in field.pieces:
            packed |= (value & (1 << width) - 1) << first
            value >>= width
    return packed.to_bytes(layout.words * WORD_BYTES, "little")


def decode(image: bytes, hardware: Hardware) -> tuple[isa.Instruction, ...]:
    """The instructions of an image, up to its `Halt`. Fields that wrap come back signed."""
    instructions: list[isa.Instruction] = []
    offset, legal = 0, set(opcodes(hardware).values())
    while not (instructions and isinstance(instructions[-1], isa.Halt)):
        damaged = f"The program image is damaged at byte {offset}: %s. Compile it again."
        if offset >= len(image):
            raise UserError(damaged % "it ends without a halt")
        opcode = image[offset] % (1 << HEADER["opcode"])
        if opcode not in legal:
            raise UserError(damaged % f"there is no opcode {opcode}")
        layout = instruction_format(KINDS[opcode], hardware)
        end = offset + layout.words * WORD_BYTES
        if end > len(image):
            raise UserError(damaged % "it ends inside an instruction")
        packed = int.from_bytes(image[offset:end], "little")
        try:
            values = {field.path: _extract(field, packed) for field in layout.fields}
        except ValueError as error:
            raise UserError(damaged % error) from None
        instructions.append(_build(KINDS[opcode], (), values))
        offset = end
    return tuple(instructions)


def _check_range(kind: type, field: Field, value: int) -> None:
    if field.bits.wraps:
        return
    low = -(1 << field.width - 1) if field.bits.signed else 0
    high = low + (1 << field.width) - 1
    if field.path[0] in ("counts", "beats"):
        low = 1
    if not low <= value <= high:
        raise UserError(f"{kind.__name__}.{field.name} = {value} must be from {low} to {high}.")


def _flatten(value: Any, annotation: Any, path: Path, values: dict[Path, int]) -> None:
    if value is None:
        return
    if optional_type(annotation):
        values[(*path, "present")] = True
    if isinstance(value, tuple):
        inner, length = typing.get_args(annotation)
        if len(value) != length.items:
            name = ".".join(map(str, path))
            raise UserError(f"{name} has {len(value)} items and must have {length.items}.")
        for index, item in enumerate(value):
            _flatten(item, typing.get_args(inner)[0], (*path, index), values)
    elif hasattr(value, "__dataclass_fields__"):
        kind: type = type(value)
        for name, member in field_types(kind).items():
            _flatten(getattr(value, name), member, (*path, name), values)
        if isinstance(value, isa.Stream):
            values[(*path, "place", "wide")] = value.storage == isa.Storage.ACCUMULATOR
    elif annotation is isa.Source:
        values[(*path, "immediate")] = True
        values[(*path, "place", "address")] = int(value)
    else:
        values[path] = int(value)


def _extract(field: Field, packed: int) -> Any:
    value = 0
    for first, width in reversed(field.pieces):
        value = value << width | packed >> first & (1 << width) - 1
    if field.bits.signed and value >> field.width - 1:
        value -= 1 << field.width
    return field.kind(value)


def _build(annotation: Any, path: Path, values: Mapping[Path, Any]) -> Any:
    if path in values:
        return values[path]
    if annotation == isa.Source:
        if values[(*path, "immediate")]:
            return values[(*path, "place", "address")]
        annotation = isa.Stream
    if optional_type(annotation):
        if not values[(*path, "present")]:
            return None
        annotation = optional_type(annotation)
    if typing.get_origin(annotation) is Annotated:
        inner, length = typing.get_args(annotation)
        item = typing.get_args(inner)[0]
        return tuple(_build(item, (*path, index), values) for index in range(length.items))
    # Fields that the machine lacks keep their defaults.
    encoded = {other[len(path)] for other in values if other[: len(path)] == path}
    members = {name: member for name, member in field_types(annotation).items() if name in encoded}
    return annotation(**{name: _build(members[name], (*path, name), values) for name in members})
