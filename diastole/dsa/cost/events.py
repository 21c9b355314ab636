"""What a program makes the hardware do, counted without running it or unrolling its repeats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

from diastole.dsa import isa, latency, traffic
from diastole.dsa.encoding import instruction_offsets
from diastole.dsa.formats import WORD_BYTES, instruction_format, paging
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program

_BEATS = {region: f"{region.name.lower()}_beats" for region in isa.Region}


class Events(NamedTuple):
    """Counts of the things that take energy.

    The `_cycles` are those in which a block with `clock_gating` takes a clock. They count each
    instruction as if it ran alone, though one engine's instructions overlap at their ends.
    """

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
    fetch_beats: int = 0
    """Bus beats that fetch pages of the program."""
    constants_beats: int = 0
    workspace_beats: int = 0
    inputs_beats: int = 0
    outputs_beats: int = 0
    """Bus beats by region. A transfer moves whole beats, whatever it asks for."""
    filter_macs: int = 0
    """The part of the MACs that filters do: each tap at each point that streams past it."""
    cell_cycles: int = 0
    """One for each cell of an active column, at each point that streams."""
    matrix_cycles: int = 0
    vector_cycles: int = 0
    load_cycles: int = 0
    store_cycles: int = 0
    """Like those of loads: a cycle a beat and the pipeline's length, but no wait for the memory."""
    dispatch_cycles: int = 0
    nonzero_macs: int = 0
    """The MACs less those whose multiplier stays still, for weights that are known to be zero."""
    array_points: int = 0
    """Windows of `x` that stream into the array."""
    array_passes: int = 0
    """Each shifts a tile of weights in."""
    nonzero_passes: int = 0
    """The same share of those as of the MACs: zeros shift in without a toggle."""

    def beats_by_buffer(self) -> dict[str, int]:
        """The bus beats of each of `system.BUFFERS`."""
        regions = {region.name.lower(): getattr(self, _BEATS[region]) for region in isa.Region}
        return {"program": self.fetch_beats, **regions}

    @property
    def bus_beats(self) -> int:
        return sum(self.beats_by_buffer().values())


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
        hardware, instructions = program.hardware, program.instructions
        fetched = _fetched_pages(instructions, hardware)
        ends = (*program.layer_starts[1:], len(instructions))
        each = _count(instructions, hardware)
        densities = program.weight_densities() or (1,) * len(ends)
        sums = (
            _sum([*each[start:end], _fetch(fetched[start:end], hardware)])
            for start, end in zip(program.layer_starts, ends, strict=True)
        )
        layers = tuple(
            layer._replace(
                nonzero_macs=round(density * layer.macs),
                nonzero_passes=round(density * layer.array_passes),
            )
            for layer, density in zip(sums, densities, strict=True)
        )
        counted = _COUNTED[program] = ProgramEvents(_sum(layers), layers)
    return counted


def instruction_events(instruction: isa.Instruction, hardware: Hardware) -> Events:
    """The events of running `instruction` once."""
    words = instruction_format(type(instruction), hardware).words
    return _engine_events(instruction, hardware)._replace(
        instructions=1, instruction_words=words, dispatch_cycles=latency.DISPATCH_CYCLES + words
    )


def _engine_events(instruction: isa.Instruction, hardware: Hardware) -> Events:
    match instruction:
        case isa.Vector():
            return _vector(instruction, hardware)
        case isa.Matrix():
            return _matrix(instruction, hardware)
        case isa.Load():
            beats = latency.transfer_beats(instruction)
            return Events(
                scratchpad_writes=beats,
                bytes_loaded=prod(instruction.counts) * instruction.run_bytes,
                **{_BEATS[instruction.region]: beats},
                load_cycles=beats + latency.LOAD_ADDRESS_CYCLES + latency.LOAD_WRITE_CYCLES,
            )
        case isa.Store():
            beats = latency.transfer_beats(instruction)
            return Events(
                scratchpad_reads=beats,
                bytes_stored=prod(instruction.counts) * instruction.run_bytes,
                **{_BEATS[instruction.region]: beats},
                store_cycles=beats + latency.STORE_DATA_CYCLES + latency.STORE_RESPONSE_CYCLES,
            )
        case isa.Transpose():
            blocks = prod(instruction.counts)
            return Events(
                scratchpad_reads=blocks * instruction.height,
                scratchpad_writes=blocks * instruction.width,
                vector_cycles=_vector_cycles(instruction, hardware),
            )
        case isa.Table():
            return Events(
                scratchpad_reads=isa.TABLE_ENTRIES,
                table_writes=isa.TABLE_ENTRIES * hardware.vector_lanes,
                vector_cycles=_vector_cycles(instruction, hardware),
            )
        case isa.SetRegister():
            return Events(scratchpad_reads=1, store_cycles=latency.STORE_DATA_CYCLES)
    return Events()


def _fetched_pages(instructions: Sequence[isa.Instruction], hardware: Hardware) -> list[int]:
    """The pages that the dispatcher fetches on account of each instruction, in the whole run.

    Each page is fetched when it first comes within reach. A repeat whose start has left the buffer
    by its `Next` fetches all of its pages again for each further iteration.
    """
    pages = paging(hardware)
    words = [offset // WORD_BYTES for offset in instruction_offsets(instructions, hardware)]
    fetched, reached, runs = [], 0, 1
    repeats: list[tuple[int, int]] = []
    for index, instruction in enumerate(instructions):
        end = (words[index] + pages.reach_words - 1) // pages.page_words + pages.pages_ahead + 1
        fetched.append(end - reached)
        reached = end
        if isinstance(instruction, isa.Repeat):
            repeats.append((words[index + 1] // pages.page_words, instruction.count))
            runs *= instruction.count
        elif isinstance(instruction, isa.Next):
            first_page, count = repeats.pop()
            runs //= count
            if end - first_page > pages.pages:
                fetched[-1] += runs * (count - 1) * (end - first_page)
    return fetched


def _fetch(pages: Iterable[int], hardware: Hardware) -> Events:
    beats = sum(pages) * paging(hardware).page_words * WORD_BYTES // hardware.bus_bytes
    return Events(fetch_beats=beats, load_cycles=beats)


def _sum(parts: Iterable[Events]) -> Events:
    return Events(*map(sum, zip(*parts, strict=True)))


def _count(instructions: Iterable[isa.Instruction], hardware: Hardware) -> list[Events]:
    """The events of each instruction, over all the repeats around it."""
    counted, times = [], [1]
    for instruction in instructions:
        once = instruction_events(instruction, hardware)
        counted.append(Events(*[times[-1] * each for each in once]))
        if isinstance(instruction, isa.Repeat):
            times.append(times[-1] * instruction.count)
        elif isinstance(instruction, isa.Next):
            times.pop()
    return counted


def _matrix(matrix: isa.Matrix, hardware: Hardware) -> Events:
    pace = latency.matrix_pace(matrix, hardware)
    in_pairs = latency.reads_row_pairs(matrix, hardware)
    cells = columns = weight_reads = 0
    for passes, depth, width in _tile_shapes(matrix):
        if matrix.filter:
            lines, rest = divmod(depth, matrix.filter.line)
            depth = lines * matrix.filter.taps + min(rest, matrix.filter.taps)
        cells += passes * depth * width
        columns += passes * width
        weight_reads += passes * (-(-depth // 2) if in_pairs else depth)
    rows = prod(matrix.counts)
    reduced = prod(matrix.counts[isa.STREAM_LOOPS : isa.STREAM_LOOPS + matrix.reduce_loops])
    replaced = 0 if matrix.accumulate else rows // reduced
    last_pass = pace.tile_cycles + (pace.passes - 1) * pace.period(_shares(matrix, hardware))
    return Events(
        macs=pace.points * cells,
        filter_macs=pace.points * cells if matrix.filter else 0,
        cell_cycles=pace.points * columns * hardware.rows,
        matrix_cycles=last_pass + pace.stream_cycles + latency.matrix_drain_cycles(hardware),
        scratchpad_reads=pace.passes * pace.points + weight_reads,
        accumulator_reads=(rows - replaced) * hardware.cols,
        accumulator_writes=rows * hardware.cols,
        array_points=pace.passes * pace.points,
        array_passes=pace.passes,
    )


def _tile_shapes(matrix: isa.Matrix) -> list[tuple[int, int, int]]:
    """How many passes have each depth and width."""
    counts, depth, width = matrix.counts, matrix.depth, matrix.width
    passes = prod(counts[isa.STREAM_LOOPS :])
    # A span that never changes may name any loop.
    depth_loop, width_loop = (max(span.loop, isa.STREAM_LOOPS) for span in (depth, width))
    last_depth, last_width = passes // counts[depth_loop], passes // counts[width_loop]
    both = last_depth if depth_loop == width_loop else last_depth // counts[width_loop]
    return [
        (passes - last_depth - last_width + both, depth.full, width.full),
        (last_depth - both, depth.last, width.full),
        (last_width - both, depth.full, width.last),
        (both, depth.last, width.last),
    ]


def _vector(vector: isa.Vector, hardware: Hardware) -> Events:
    counts, lanes = vector.counts, vector.lanes
    steps = counts[lanes.loop] if lanes.full != lanes.last else 1
    sources, result = traffic.vector_traffic(vector, hardware)
    vectors = sum(source.total for source in sources if source.in_accumulator)
    return Events(
        vector_ops=prod(counts) // steps * ((steps - 1) * lanes.full + lanes.last),
        vector_cycles=_vector_cycles(vector, hardware),
        table_reads=result.visits * hardware.vector_lanes if vector.lookup else 0,
        scratchpad_reads=sum(source.total for source in sources if not source.in_accumulator),
        scratchpad_writes=0 if result.in_accumulator else result.total,
        accumulator_reads=vectors * hardware.vector_lanes,
        accumulator_writes=result.total * hardware.vector_lanes if result.in_accumulator else 0,
    )


def _vector_cycles(instruction: isa.Vector | isa.Transpose | isa.Table, hardware: Hardware) -> int:
    steps = latency.vector_steps(instruction, hardware)
    shares = _shares(instruction, hardware)
    rests = latency.shared_bank_cycles(instruction, hardware) if shares else 0
    drain_cycles = latency.vector_drain_cycles(instruction, hardware)
    return latency.VECTOR_SETUP_CYCLES + steps + rests + drain_cycles


def _shares(instruction: isa.Instruction, hardware: Hardware) -> bool:
    """Whether its first operand shares a bank's port with another, while no phase is set."""
    first, *others = (
        latency.bank_mask(place, wide, 0, hardware)
        for place, wide in latency.operand_places(instruction)
    )
    return any(first & other & latency.single_port_banks(hardware) for other in others)
