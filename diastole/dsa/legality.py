"""The rules that an instruction must obey whatever the registers hold."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Any

from diastole.dsa import isa
from diastole.dsa.formats import field_types, missing_knob
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.program import Program, tensor_alignment


class ProgramError(Exception):
    """A program breaks a rule of the instruction set, so the hardware's result is undefined."""


def locate(program: Program, index: int) -> str:
    """Instruction `index` as a message names it."""
    layers = zip(program.layer_starts, program.layer_names, strict=True)
    layer = next((name for start, name in reversed(list(layers)) if start <= index), "")
    kind = type(program.instructions[index]).__name__.lower()
    return f"instruction {index} ({kind}, in layer {layer!r})"


def check_program(program: Program) -> None:
    """Raise `ProgramError` for the first instruction that is illegal on its own."""
    instructions = program.instructions
    if not instructions or not isinstance(instructions[-1], isa.Halt):
        raise ProgramError("The program does not end with halt.")
    for region, size_bytes in zip(isa.Region, program.region_bytes, strict=True):
        is_whole = size_bytes % tensor_alignment(program.hardware) == 0
        _require(is_whole, f"{region.name} is not whole bus beats.")
    from_data = {each.target for each in instructions if isinstance(each, isa.SetRegister)} - {0}
    depth = 0
    for index, instruction in enumerate(instructions):
        if isinstance(instruction, isa.Repeat):
            depth += 1
        elif isinstance(instruction, isa.Next):
            depth -= 1
        try:
            _require(depth >= 0, "no repeat is open")
            _require(depth <= isa.REPEAT_DEPTH, f"repeats nest over {isa.REPEAT_DEPTH} deep")
            _require(depth == 0 or not isinstance(instruction, isa.Halt), "a repeat is still open")
            _check_fields(instruction, program.hardware, "")
            _check_rules(instruction, program)
            for name, place, _ in places(instruction):
                _require(
                    place.register not in from_data,
                    f"{name} is offset by register {place.register}, which is set from data",
                )
        except ProgramError as error:
            raise ProgramError(f"{locate(program, index)}: {error}.") from None


def places(instruction: isa.Instruction) -> Iterator[tuple[str, isa.Place, bool]]:
    """Each on-chip operand: its name, its place, and whether that is in the accumulator."""
    for field in dataclasses.fields(instruction):
        value = getattr(instruction, field.name)
        if isinstance(value, isa.Stream):
            yield field.name, value.place, value.storage == isa.Storage.ACCUMULATOR
        elif isinstance(value, isa.Place):
            yield field.name, value, isinstance(instruction, isa.Matrix) and field.name == "out"


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ProgramError(problem)


def _check_fields(record: object, hardware: Hardware, prefix: str) -> None:
    kind: type = type(record)
    for name, hint in field_types(kind).items():
        _check_value(getattr(record, name), hint, hardware, prefix + name)


def _check_value(value: Any, hint: Any, hardware: Hardware, name: str) -> None:
    if dataclasses.is_dataclass(value):
        _check_fields(value, hardware, f"{name}.")
        return
    match getattr(hint, "__metadata__", None):
        case (isa.Length(items),):
            _require(len(value) == items, f"{name} has {len(value)} items, not {items}")
            item_hint = typing.get_args(hint.__origin__)[0]
            for item in value:
                _check_value(item, item_hint, hardware, name)
        case (isa.Bits(width, signed, wraps=False),):
            named = {"address": hardware.address_bits, "size": hardware.address_bits + 1}
            bits = width if isinstance(width, int) else named[width]
            low = -(1 << bits - 1) if signed else 0
            _require(low <= value < low + (1 << bits), f"{name} = {value} does not fit {bits} bits")


def _check_rules(instruction: isa.Instruction, program: Program) -> None:
    hardware = program.hardware
    knob = missing_knob(instruction, hardware)
    _require(knob is None, f"it needs a machine with {knob}")
    _require(min(getattr(instruction, "counts", (1,))) >= 1, "a loop count is zero")
    for name, place, in_accumulator in places(instruction):
        banks = ACCUMULATOR_BANKS if in_accumulator else hardware.banks
        _require(place.bank_count >= 1, f"{name} owns no bank")
        end = place.first_bank + place.bank_count
        _require(end <= banks, f"{name} names bank {end - 1} of only {banks}")
    match instruction:
        case isa.Load() | isa.Store():
            _check_transfer(instruction, program)
        case isa.Matrix():
            _check_matrix(instruction, hardware)
        case isa.Vector():
            _check_vector(instruction, hardware)
        case isa.Transpose(height=height, width=width):
            lanes = hardware.vector_lanes
            _require(1 <= height <= lanes, f"height = {height} is not from 1 to {lanes}")
            _require(1 <= width <= lanes, f"width = {width} is not from 1 to {lanes}")
        case isa.Table(storage=storage):
            _require(storage != isa.Storage.ACCUMULATOR, "a table comes from the scratchpad")
        case isa.SetRegister(target=target):
            _require(target >= 1, "register 0 stays zero")
        case isa.Repeat(count=count):
            _require(count >= 1, "a repeat runs at least once")


def _check_transfer(transfer: isa.Transfer, program: Program) -> None:
    region = isa.Region(transfer.region)
    size_bytes = program.region_bytes[region]
    _require(transfer.run_bytes >= 1, "run_bytes is zero")
    _require(
        1 <= transfer.limit <= size_bytes,
        f"limit = {transfer.limit} is not within the {size_bytes} bytes of {region.name}",
    )
    writable = region in (isa.Region.WORKSPACE, isa.Region.OUTPUTS)
    _require(writable or isinstance(transfer, isa.Load), f"{region.name} is read-only")


def _check_span(name: str, span: isa.Span, most: int, loops: range) -> None:
    _require(
        1 <= span.full <= most and 1 <= span.last <= most,
        f"{name} has {span.full} and {span.last} lanes, not from 1 to {most}",
    )
    _require(
        span.loop in loops or span.full == span.last,
        f"{name} follows loop {span.loop}, not one of {loops[0]} to {loops[-1]}",
    )


def _check_matrix(matrix: isa.Matrix, hardware: Hardware) -> None:
    outer_loops = range(isa.STREAM_LOOPS, isa.MATRIX_LOOPS)
    _check_span("depth", matrix.depth, hardware.rows, outer_loops)
    _check_span("width", matrix.width, hardware.cols, outer_loops)
    _require(matrix.reduce_loops <= len(outer_loops), "it reduces more loops than it has")
    if pattern := matrix.filter:
        _require(matrix.palette is None, "a filter has no palette")
        _require(matrix.depth.full == matrix.depth.last, "a filter has one depth for every pass")
        _require(min(pattern.steps) >= 1, "a filter's step is zero")
        _require(
            1 <= pattern.taps <= min(pattern.line, hardware.rows),
            f"{pattern.taps} taps do not fit a line of {pattern.line} and {hardware.rows} rows",
        )
        _require(
            (matrix.counts[0] - 1) * pattern.steps[0] < pattern.line,
            f"output {matrix.counts[0] - 1} begins beyond its line of {pattern.line} points",
        )


def _check_vector(vector: isa.Vector, hardware: Hardware) -> None:
    _check_span("lanes", vector.lanes, hardware.vector_lanes, range(isa.VECTOR_LOOPS))
    _require(vector.reduce_loops <= isa.VECTOR_LOOPS, "it reduces more loops than it has")
    reduced = zip(vector.out.strides[: vector.reduce_loops], vector.counts, strict=False)
    moves = any(stride and count > 1 for stride, count in reduced)
    _require(not moves, "out has a stride in a reduced loop")
    _require(not vector.out.broadcast, "out cannot be broadcast")
    for source in vector.streams:
        if source.broadcast:
            _require(source.storage != isa.Storage.ACCUMULATOR, "it broadcasts the accumulator")
