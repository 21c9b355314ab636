"""What a program makes the hardware do, counted without running it or unrolling its repeats."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

from diastole.dsa import isa
from diastole.dsa.formats import instruction_format
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program


class Events(NamedTuple):
    """Counts of the things that take energy."""

    instructions: int = 0
    instruction_words: int = 0
    macs: int = 0
    """In the array's active cells, padding included."""
    vector_ops: int = 0
    """One for each active lane at each point of a loop nest."""
    table_reads: int = 0
    table_writes: int = 0
    """Like the reads, one for each lane."""
    scratchpad_reads: int = 0
    scratchpad_writes: int = 0
    """Like the reads, in windows."""
    accumulator_reads: int = 0
    accumulator_writes: int = 0
    """Like the reads, in int32 values."""
    bytes_loaded: int = 0
    bytes_stored: int = 0
    """Like the bytes loaded, those that the instruction asks for."""
    bus_beats: int = 0
    """Of loads and stores, which move whole beats whatever they ask for."""


@dataclass(frozen=True)
class ProgramEvents:
    """The events of a program, and of each of its layers in order."""

    total: Events
    layers: tuple[Events, ...]


_COUNTED: WeakKeyDictionary[Program, ProgramEvents] = WeakKeyDictionary()


def count_events(program: Program) -> ProgramEvents:
    """Count in one pass over the stored instructions."""
    counted = _COUNTED.get(program)
    if counted is None:
        ends = (*program.layer_starts[1:], len(program.instructions))
        layers = tuple(
            _count(program.instructions[start:end], program.hardware)
            for start, end in zip(program.layer_starts, ends, strict=True)
        )
        counted = _COUNTED[program] = ProgramEvents(_sum(layers), layers)
    return counted


def instruction_events(instruction: isa.Instruction, hardware: Hardware) -> Events:
    """The events of running `instruction` once."""
    words = instruction_format(type(instruction), hardware).words
    match instruction:
        case isa.Vector():
            return _vector(instruction, words, hardware)
        case isa.Matrix():
            return _matrix(instruction, words, hardware)
        case isa.Transfer():
            runs = prod(instruction.counts)
            size_bytes, beats = runs * instruction.run_bytes, runs * instruction.beats
            if isinstance(instruction, isa.Load):
                return Events(
                    1, words, scratchpad_writes=beats, bytes_loaded=size_bytes, bus_beats=beats
                )
            return Events(
                1, words, scratchpad_reads=beats, bytes_stored=size_bytes, bus_beats=beats
            )
        case isa.Transpose():
            blocks = prod(instruction.counts)
            return Events(
                1,
                words,
                scratchpad_reads=blocks * instruction.height,
                scratchpad_writes=blocks * instruction.width,
            )
        case isa.Table():
            return Events(
                1,
                words,
                scratchpad_reads=isa.TABLE_ENTRIES,
                table_writes=isa.TABLE_ENTRIES * hardware.vector_lanes,
            )
    return Events(1, words)


def _sum(parts: Iterable[Events]) -> Events:
    return Events(*map(sum, zip(*parts, strict=True)))


def _count(instructions: Iterable[isa.Instruction], hardware: Hardware) -> Events:
    nest: list[tuple[int, list[Events]]] = [(1, [])]
    for instruction in instructions:
        nest[-1][1].append(instruction_events(instruction, hardware))
        if isinstance(instruction, isa.Repeat):
            nest.append((instruction.count, []))
        elif isinstance(instruction, isa.Next):
            count, body = nest.pop()
            nest[-1][1].append(Events(*(count * each for each in _sum(body))))
    return _sum(nest[0][1])


def _matrix(matrix: isa.Matrix, words: int, hardware: Hardware) -> Events:
    counts, depth, width = matrix.counts, matrix.depth, matrix.width
    points = prod(counts)
    streamed = prod(counts[: isa.STREAM_LOOPS])
    depth_sum = (counts[depth.loop] - 1) * depth.full + depth.last
    if depth.loop == width.loop:
        cells = (counts[depth.loop] - 1) * depth.full * width.full + depth.last * width.last
        macs = points // counts[depth.loop] * cells
    else:
        width_sum = (counts[width.loop] - 1) * width.full + width.last
        macs = points // (counts[depth.loop] * counts[width.loop]) * depth_sum * width_sum
    weight_rows = points // (streamed * counts[depth.loop]) * depth_sum
    reduced = prod(counts[isa.STREAM_LOOPS : isa.STREAM_LOOPS + matrix.reduce_loops])
    replaced = 0 if matrix.accumulate else points // reduced
    return Events(
        1,
        words,
        macs=macs,
        scratchpad_reads=points + weight_rows,
        accumulator_reads=(points - replaced) * hardware.cols,
        accumulator_writes=points * hardware.cols,
    )


def _vector(vector: isa.Vector, words: int, hardware: Hardware) -> Events:
    counts, lanes = vector.counts, vector.lanes
    steps = counts[lanes.loop]
    ops = prod(counts) // steps * ((steps - 1) * lanes.full + lanes.last)
    results = prod(counts[vector.reduce_loops :])
    scratchpad_reads = accumulator_reads = 0
    for source in (vector.a, vector.b, vector.c, vector.d, vector.e):
        if isinstance(source, isa.Stream):
            moving = next((loop for loop, step in enumerate(source.strides) if step), len(counts))
            reads = prod(counts[moving:])
            if source.storage is isa.Storage.ACCUMULATOR:
                accumulator_reads += reads * hardware.vector_lanes
            else:
                scratchpad_reads += reads * _windows(source, hardware)
    to_accumulator = vector.out.storage is isa.Storage.ACCUMULATOR
    return Events(
        1,
        words,
        vector_ops=ops,
        table_reads=results * hardware.vector_lanes if vector.lookup else 0,
        scratchpad_reads=scratchpad_reads,
        scratchpad_writes=0 if to_accumulator else results * _windows(vector.out, hardware),
        accumulator_reads=accumulator_reads,
        accumulator_writes=results * hardware.vector_lanes if to_accumulator else 0,
    )


def _windows(stream: isa.Stream, hardware: Hardware) -> int:
    wide = stream.storage is isa.Storage.I32 and not stream.broadcast
    return 2 if wide and 4 * hardware.vector_lanes > hardware.window_bytes else 1
