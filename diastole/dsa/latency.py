"""Every latency of the accelerator, named once for the RTL and the timing model.

An engine *accepts* an instruction in one cycle and *ends* it in a later one. In between it takes
*steps*: bus beats, rows into the array, or cycles of the vector engine's read ports.

`dsa.bus` states the memory that cycle counts hold for.

The cycle counter counts the cycles after the one in which the start command is transferred and
before the first in which `irq` is high.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diastole.dsa import isa, traffic
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware

DECODE_CYCLES = 2
"""From finding an instruction's pages present to claiming a place in its queue."""
DISPATCH_CYCLES = DECODE_CYCLES + 2
"""What the dispatcher spends on an instruction, besides a cycle for each of its words."""
PATCH_CYCLES = 4
"""From reading a word in the instruction buffer to writing it, relocated, to a queue."""
HANDOVER_CYCLES = 2
"""From the end of an instruction to the acceptance of one that waited for its banks."""

READ_CYCLES = 4
"""From a request at a scratchpad port to its window: decode, SRAM, bank select, rotate."""

LOAD_ADDRESS_CYCLES = 4
"""From a load's step to ARVALID."""
LOAD_WRITE_CYCLES = 3
"""From a load's last beat on the bus to its end."""
STORE_DATA_CYCLES = READ_CYCLES + 2
"""From a store's step to WVALID."""
STORE_RESPONSE_CYCLES = 1
"""From a store's last response to its end."""

ARRAY_FEED_CYCLES = READ_CYCLES + 3
"""From a matrix step to its row standing at the array's edge."""
WRITE_BACK_CYCLES = 3
"""From a read of the single-port accumulator to the write of the same row."""

VECTOR_SETUP_CYCLES = 2
"""From the vector engine's acceptance of an instruction to its first step."""
OPERAND_CYCLES = READ_CYCLES + 3
"""From a point's last step to its operands standing in the lanes."""
LANE_CYCLES = 8
"""ALU, lift, three of multiply, shift, combine, reduce."""
FINISH_CYCLES = 3
"""Clamp, table, select."""
VECTOR_WRITE_CYCLES = 2
"""Room for each window of a result after its first, and for at least one."""
MOVE_CYCLES = READ_CYCLES + 2
"""From the last step of a `Transpose` or a `Table` to its end."""

PASSES_ON_TO = frozenset(
    (
        (isa.Engine.MATRIX, isa.Engine.VECTOR),
        (isa.Engine.STORE, isa.Engine.VECTOR),
        (isa.Engine.STORE, isa.Engine.MATRIX),
    )
)
"""With `early_start`, the first engine of each pair passes its banks to the second before its end.

A store does so once it has sent its beats. The vector engine passes on only the accumulator.
"""
VECTOR_OVERLAP_CYCLES = 17
"""With `early_start`: how long before its end a `Vector` has made its last request for a source.

The next may be accepted then, but no sooner than this long after its own acceptance.
"""
MATRIX_OVERLAP_CYCLES = 6
"""With `early_start`: how long before its end a `Matrix` passes its banks on.

A `Vector` that waited for them reads the accumulator just after the last sums are written.
"""


def matrix_drain_cycles(hardware: Hardware) -> int:
    """From a matrix step to the write of its sums."""
    return ARRAY_FEED_CYCLES + hardware.rows + hardware.cols - 1


def accumulator_overlap_cycles(hardware: Hardware) -> int:
    """With `early_start`: how long before its end a `Vector` passes its accumulator banks on.

    The first sums of a `Matrix` that waited for them take at least as long to come.
    """
    return min(VECTOR_OVERLAP_CYCLES, matrix_drain_cycles(hardware))


def tree_cycles(hardware: Hardware) -> int:
    """A reduction across lanes. It is even, so reads and writes of one bank still alternate."""
    levels = hardware.vector_lanes.bit_length() - 1
    return levels + levels % 2


def vector_drain_cycles(instruction: isa.Instruction, hardware: Hardware) -> int:
    """From the last step of an instruction of the vector engine to its end."""
    if not isinstance(instruction, isa.Vector):
        return MOVE_CYCLES
    tree = tree_cycles(hardware) if instruction.across_lanes else 0
    result = traffic.result_traffic(instruction, hardware)
    write_cycles = VECTOR_WRITE_CYCLES * max(1, result.accesses - 1)
    return OPERAND_CYCLES + LANE_CYCLES + tree + FINISH_CYCLES + write_cycles


def single_port_banks(hardware: Hardware) -> int:
    """As in `bank_mask`. To read and write one of them costs `shared_bank_cycles`."""
    accumulator_banks = ACCUMULATOR_BANKS if hardware.single_port_accumulator else 0
    return (1 << hardware.banks + accumulator_banks) - 1


def bank_mask(place: isa.Place, wide: bool, phases: int, hardware: Hardware) -> int:
    """The banks of `place`, with the accumulator's (`wide`) above the scratchpad's.

    Bit n of `phases` is phase n.
    """
    first = place.first_bank + (place.bank_count if phases >> place.phase & 1 else 0)
    mask = (1 << place.bank_count) - 1 << first
    if wide:
        return (mask & (1 << ACCUMULATOR_BANKS) - 1) << hardware.banks
    return mask & (1 << hardware.banks) - 1


def operand_places(instruction: isa.Instruction) -> list[tuple[isa.Place, bool]]:
    """Each place and whether it is in the accumulator.

    The first has a scratchpad port of its own, and so costs time if it shares a bank with another.
    """
    match instruction:
        case isa.Transfer():
            return [(instruction.place, False)]
        case isa.Matrix():
            return [(instruction.w, False), (instruction.x, False), (instruction.out, True)]
        case isa.Vector():
            streams = (instruction.out, *instruction.streams)
            return [(s.place, s.storage == isa.Storage.ACCUMULATOR) for s in streams]
        case isa.Transpose():
            return [(instruction.out, False), (instruction.source, False)]
        case isa.Table() | isa.SetRegister():
            return [(instruction.source, False)]
    return []


def transfer_beats(transfer: isa.Transfer) -> int:
    return transfer.beats * math.prod(transfer.counts)


class MatrixPace(NamedTuple):
    """What the passes of a `Matrix` take."""

    passes: int
    points: int
    """The windows of `x` that a pass streams."""
    stream_cycles: int
    """Its points, or twice as many where a single-port accumulator cannot keep up."""
    tile_cycles: int
    takes_turns: bool
    """It adds to a single-port accumulator, whose reads and writes must not meet."""

    @property
    def gap_cycles(self) -> int:
        """The least wait between the stream of the instruction before and its own."""
        return WRITE_BACK_CYCLES if self.takes_turns else 0

    def period(self, shared: bool) -> int:
        """From one pass to the next. A tile loads during a pass, or after it in a `shared` bank."""
        stream, tile = self.stream_cycles, self.tile_cycles
        cycles = stream + tile if shared else max(stream, tile)
        return cycles + cycles % 2 if self.takes_turns else cycles


def matrix_pace(matrix: isa.Matrix, hardware: Hardware) -> MatrixPace:
    """The timing of `matrix`, apart from its drain."""
    stream_cycles = points = pass_points(matrix)
    adds = matrix.accumulate or matrix.reduce_loops > 0
    takes_turns = hardware.single_port_accumulator and adds
    if takes_turns:
        row_vectors = hardware.cols // hardware.vector_lanes
        row_strides = [stride // row_vectors for stride in matrix.out_strides]
        if not alternates(matrix.counts, row_strides, point_strides(matrix)):
            stream_cycles = 2 * points
    passes = math.prod(matrix.counts[isa.STREAM_LOOPS :])
    return MatrixPace(passes, points, stream_cycles, tile_cycles(matrix, hardware), takes_turns)


def point_strides(matrix: isa.Matrix) -> tuple[int, int]:
    """How many points stream from one output to the next, in each of the inner two loops."""
    if pattern := matrix.filter:
        return pattern.steps[0], pattern.steps[1] * pattern.line
    return 1, matrix.counts[0]


def pass_points(matrix: isa.Matrix) -> int:
    """The windows of `x` that one pass streams."""
    along, across = point_strides(matrix)
    first_output = matrix.depth.full if matrix.filter else 1
    return first_output + (matrix.counts[0] - 1) * along + (matrix.counts[1] - 1) * across


def tile_cycles(matrix: isa.Matrix, hardware: Hardware) -> int:
    """The load of one tile. A second shadow takes two rows at once where one window has both."""
    in_pairs = hardware.second_shadow and reads_row_pairs(matrix, hardware)
    return hardware.rows // 2 if in_pairs else hardware.rows


def reads_row_pairs(matrix: isa.Matrix, hardware: Hardware) -> bool:
    """Whether one read of the scratchpad brings two rows of a tile."""
    if matrix.palette:
        return True
    if matrix.filter or not hardware.second_shadow or hardware.window_bytes < 2 * hardware.cols:
        return False
    return (matrix.w_row_stride - hardware.cols) % (1 << hardware.address_bits) == 0


def alternates(
    counts: Sequence[int], row_strides: Sequence[int], point_strides: Sequence[int]
) -> bool:
    """Whether a `Matrix` can add to a single-port accumulator at a point a cycle.

    A row is written an odd number of cycles after it is read, and passes begin an even number
    apart. So no read meets a write if the rows' parity follows that of the cycles, or if all rows
    are read in cycles of one parity.
    """
    cycle_strides = (*point_strides, *(0,) * (len(counts) - len(point_strides)))
    moving = [loop for loop, count in enumerate(counts) if count > 1]
    in_step = all((row_strides[loop] - cycle_strides[loop]) % 2 == 0 for loop in moving)
    return in_step or all(cycle_strides[loop] % 2 == 0 for loop in moving)


def vector_steps(instruction: isa.Vector | isa.Transpose | isa.Table, hardware: Hardware) -> int:
    """The steps of an instruction of the vector engine."""
    if isinstance(instruction, isa.Table):
        return isa.TABLE_ENTRIES
    if isinstance(instruction, isa.Transpose):
        return (math.prod(instruction.counts) + 1) * max(instruction.height, instruction.width)
    sources, result = traffic.vector_traffic(instruction, hardware)
    return traffic.vector_nest_steps(instruction.counts, sources, result)


def shared_bank_cycles(
    instruction: isa.Vector | isa.Transpose | isa.Table, hardware: Hardware
) -> int:
    """What the vector engine loses if it reads and writes one of the `single_port_banks`.

    As a rule it rests after each step. But a write to the accumulator can wait, until the next
    write to a row of its parity, for a cycle in which such rows are not read. If each point reads
    the same sources, one idle read before each point makes sure of that cycle. Along an innermost
    loop in which even and odd rows alternate, not even that is needed.
    """
    steps = vector_steps(instruction, hardware)
    if not isinstance(instruction, isa.Vector):
        return steps - 1
    sources, result = traffic.vector_traffic(instruction, hardware)
    if not result.in_accumulator or any(each.in_accumulator and each.loop for each in sources):
        return steps - 1
    moving = [each for each in instruction.streams if each.storage == isa.Storage.ACCUMULATOR]
    if not instruction.reduce_loops:
        moving.append(instruction.out)
    row_vectors = hardware.cols // hardware.vector_lanes
    alternate = all(each.strides[0] % (2 * row_vectors) == row_vectors for each in moving)
    counts, loop = instruction.counts, 1 if alternate else 0
    idle = traffic.operand_traffic(isa.Storage.ACCUMULATOR, 1, counts, loop, hardware)
    return traffic.vector_nest_steps(counts, [*sources, idle], result) - steps
