"""The stated memory, and how a paced bus keeps its cycles independent of addresses.

The stated memory
-----------------
A transfer happens "in cycle t" if valid and ready are both high at the clock edge that ends t.
RREADY and BREADY are always high. Bursts are served in order, the reads and the writes.

* A burst is *admitted* in the cycle of its address, or else once its memory has fewer than
  `outstanding_bursts` admitted and unanswered in that direction. Meanwhile ARREADY or AWREADY is
  low. A burst stops counting in the cycle after its last read beat or its write response.
* The beats of a read admitted in cycle t are *waiting* from cycle t + latency on. A write beat
  waits from its own cycle or from its burst's admission.
* A memory has a `debt` for each direction, or one for both if it shares its bandwidth. It is
  *open* in a cycle that begins with debt <= 0. If it is open and a beat waits, the beat moves and
  adds a beat's time to the debt. Before its first beat, a burst adds `burst_cycles` in the same
  way. Each cycle pays one off; what is overpaid is lost unless the next beat waits.
* A write's response comes `latency` cycles after its last beat has moved.

Pacing
------
Where a run is split into bursts depends on its address. If bursts cost time or are limited, so
would the cycles. A paced engine therefore follows a schedule that the stated memory can always
keep: a fixed time for each beat, and after each run enough *pauses* for its worst split. It takes
its next instruction, and ends this one, no earlier than the schedule says.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from diastole.dsa import isa
from diastole.dsa.formats import PAUSE_BITS, PC_BITS, WORD_BYTES, paging
from diastole.dsa.hardware import BANDWIDTH_STEPS, Hardware
from diastole.dsa.latency import READ_CYCLES
from diastole.dsa.system import BUFFERS, Memory, System

PAGE_BYTES = 4096
"""No AXI burst crosses a multiple of this."""
TICKS = 256
"""A schedule counts time in this fraction of a cycle."""
MOST_WAIT_CYCLES = 4000
"""The longest latency, and the highest cost of a burst, that the pace registers can follow."""
LEAST_BYTES_PER_CYCLE = 1 / 256
PAUSE_EVERY_BEAT = (1 << PAUSE_BITS) - 1
"""In place of a number of pauses: one after every beat, which covers any split."""
FETCH_PAUSES = 1
"""A page of instructions is aligned, so it is one burst or several of the full length."""

PACED_LOAD_CYCLES = 7
"""From the end of a load's schedule to the load's end, beside the memory's latency."""
PACED_SEND_CYCLES = 6
"""A store's schedule is this much longer than its beats and pauses, so that its beats are gone."""
PACED_STORE_CYCLES = 2
"""From the end of a store's schedule to the store's end, beside the memory's latency."""
SET_REGISTER_CYCLES = 1 + READ_CYCLES
"""From the store engine's acceptance of a `SetRegister` to its end."""

_SLOT_CYCLES = 2
"""A burst's slot is free a cycle after its answer, and a schedule rounds down by up to one."""


class Rate(NamedTuple):
    """A beat adds `beat_cost` to a memory's debt, and a cycle pays off `cycle_credit`."""

    beat_cost: int
    cycle_credit: int


class Pace(NamedTuple):
    """A paced engine's schedule for one memory. Registers hold it."""

    latency_cycles: int
    beat_ticks: int
    pause_cycles: int


def stated_system(hardware: Hardware) -> System:
    """The system of `hardware`, or else the one memory that its `memory_` knobs describe."""
    if hardware.system is not None:
        return hardware.system
    memory = Memory(
        name="external",
        holds=BUFFERS,
        latency_cycles=hardware.memory_latency,
        bytes_per_cycle=hardware.memory_bytes_per_cycle,
    )
    return System("ideal", (memory,))


def longest_burst_beats(hardware: Hardware) -> int:
    """Bursts end at multiples of this many beats."""
    return min(hardware.max_burst_beats, PAGE_BYTES // hardware.bus_bytes)


def rate(memory: Memory, hardware: Hardware) -> Rate:
    """The bandwidth of `memory` through the bus, which moves at most a beat a cycle."""
    if hardware.system is None:
        return Rate(hardware.bus_bytes * BANDWIDTH_STEPS, hardware.bandwidth_steps)
    return Rate(max(TICKS, round(TICKS * hardware.bus_bytes / memory.bytes_per_cycle)), TICKS)


def pace(memory: Memory, hardware: Hardware) -> Pace:
    """The schedule that `memory` can keep."""
    bursts = _bursts(memory, hardware)
    return Pace(memory.latency_cycles, bursts.paced_beat_ticks, bursts.pause_cycles)


def schedule_cycles(schedule: Pace, beats: int, runs: int, pauses: int) -> int:
    """How long a paced engine takes over `runs` of `beats`, each with `pauses`."""
    if pauses == PAUSE_EVERY_BEAT:
        pauses = beats
    run_ticks = beats * schedule.beat_ticks + pauses * schedule.pause_cycles * TICKS
    return _ceil(runs * run_ticks, TICKS)


def page_load(hardware: Hardware) -> isa.Load:
    """The load that the dispatcher makes up to fetch a page, before it gets its address."""
    size_bytes = paging(hardware).page_words * WORD_BYTES
    once, still = (1,) * isa.TRANSFER_LOOPS, (0,) * isa.TRANSFER_LOOPS
    return isa.Load(
        region=isa.Region.CONSTANTS,
        offset=0,
        register=0,
        limit=WORD_BYTES << PC_BITS,
        place=isa.Place(0, 0, 0),
        run_bytes=size_bytes,
        beats=size_bytes // hardware.bus_bytes,
        counts=once,
        strides=still,
        place_strides=still,
    )


def runtime_registers(instructions: Sequence[isa.Instruction]) -> set[int]:
    """The registers whose values come from data."""
    return {each.target for each in instructions if isinstance(each, isa.SetRegister)}


def ordered_buffers(hardware: Hardware) -> tuple[str, ...]:
    """Those of `BUFFERS` whose loads and stores take turns, as if they all named one more bank."""
    memories = stated_system(hardware).memories
    return tuple(
        buffer for memory in memories if memory.shared_bandwidth for buffer in memory.holds
    )


def pauses(instructions: Sequence[isa.Instruction], hardware: Hardware) -> dict[int, int]:
    """The pauses that each run of a transfer needs, by the instruction's index, if any.

    They cover every address that the transfer can have in the repeats around it.
    """
    if not hardware.paced_bursts:
        return {}
    system = stated_system(hardware)
    bursts = [_bursts(system.holder(region), hardware) for region in isa.Region]
    if not any(each.pause_cycles for each in bursts):
        return {}
    return {
        index: _run_pauses(transfer, starts, bursts[transfer.region], hardware.bus_bytes)
        for index, transfer, starts in _transfers(instructions)
        if bursts[transfer.region].pause_cycles
    }


class _Bursts(NamedTuple):
    """The time that a schedule must allow each burst, for one memory to keep up."""

    longest_beats: int
    beat_ticks: int
    extra_ticks: int
    least_ticks: int

    def ticks(self, beats: int) -> int:
        return max(beats * self.beat_ticks + self.extra_ticks, self.least_ticks)

    @property
    def paced_beat_ticks(self) -> int:
        """Bursts of the full length need no pause."""
        return _ceil(self.ticks(self.longest_beats), self.longest_beats)

    @property
    def pause_cycles(self) -> int:
        """The most that one more split can cost."""
        return _ceil(max(self.extra_ticks, self.least_ticks), TICKS)

    def shortfall_ticks(self, beats: int) -> int:
        """What a burst needs beyond the paced time of its beats."""
        return max(0, self.ticks(beats) - beats * self.paced_beat_ticks) if beats else 0


def _bursts(memory: Memory, hardware: Hardware) -> _Bursts:
    beat_cost, cycle_credit = rate(memory, hardware)
    beat_ticks = _ceil(beat_cost * TICKS, cycle_credit)
    extra_ticks, least_ticks = memory.burst_cycles * TICKS, 0
    # A burst holds its slot for this long after its own time. The other slots' bursts must fill it.
    held_ticks = max(0, (memory.latency_cycles + _SLOT_CYCLES) * TICKS - beat_ticks)
    if memory.outstanding_bursts == 1:
        extra_ticks += held_ticks
    elif memory.outstanding_bursts is not None:
        least_ticks = _ceil(held_ticks, memory.outstanding_bursts - 1)
    return _Bursts(longest_burst_beats(hardware), beat_ticks, extra_ticks, least_ticks)


class _Starts(NamedTuple):
    """The offsets at which runs may start: from `low` to `high`, in multiples of `step` apart."""

    low: int
    high: int
    step: int


_ANYWHERE = _Starts(-(1 << 31), 1 << 31, 1)


def _run_pauses(transfer: isa.Transfer, starts: _Starts, bursts: _Bursts, bus_bytes: int) -> int:
    beats, longest = transfer.beats, bursts.longest_beats
    first_beat, last_beat = starts.low // bus_bytes, starts.high // bus_bytes + beats - 1
    limit_beats = _ceil(transfer.limit, bus_bytes)
    if first_beat < 0 or last_beat >= limit_beats:
        # The run's two ends and the limit each cut a burst short.
        outside = outside_burst_beats(limit_beats, longest)
        ticks = 3 * bursts.pause_cycles * TICKS + beats // outside * bursts.shortfall_ticks(outside)
    elif first_beat // longest == last_beat // longest:
        ticks = bursts.shortfall_ticks(beats)
    else:
        step = math.gcd(starts.step, longest * bus_bytes)
        ticks = _worst_split(bursts, beats, starts.low % step // bus_bytes, _ceil(step, bus_bytes))
    count = min(_ceil(ticks, bursts.pause_cycles * TICKS), beats)
    return min(count, PAUSE_EVERY_BEAT)


def outside_burst_beats(limit_beats: int, longest_beats: int) -> int:
    """Beats outside a limit wrap around in this many at the region's start, on a paced bus."""
    return min(longest_beats, 1 << ((limit_beats - 1) // 2).bit_length())


@lru_cache(maxsize=4096)
def _worst_split(bursts: _Bursts, beats: int, first_beat: int, step_beats: int) -> int:
    """The greatest shortfall of a run that starts any multiple of `step_beats` after the first."""
    longest = bursts.longest_beats
    heads = {min(beats, longest - start) for start in range(first_beat, longest, step_beats)}
    return max(
        bursts.shortfall_ticks(head) + bursts.shortfall_ticks((beats - head) % longest)
        for head in heads
    )


def _transfers(
    instructions: Sequence[isa.Instruction],
) -> Iterator[tuple[int, isa.Transfer, _Starts]]:
    """Each transfer with its index, and where its runs start over all the repeats around it."""
    advances, from_data = _advances(instructions), runtime_registers(instructions)
    registers = [0] * isa.REGISTERS  # As they are in the first iteration of every open repeat.
    repeats: list[tuple[int, list[int]]] = []
    for index, instruction in enumerate(instructions):
        if isinstance(instruction, isa.Transfer) and instruction.register in from_data:
            yield index, instruction, _ANYWHERE
        elif isinstance(instruction, isa.Transfer):
            low = high = _signed(instruction.offset + registers[instruction.register])
            loops = [(count, advance[instruction.register]) for count, advance in repeats]
            step = 0
            for count, stride in (
                *loops,
                *zip(instruction.counts, instruction.strides, strict=True),
            ):
                if count > 1:
                    reach = (count - 1) * _signed(stride)
                    low, high, step = (
                        low + min(reach, 0),
                        high + max(reach, 0),
                        math.gcd(step, stride),
                    )
            yield index, instruction, _Starts(low, high, step)
        elif isinstance(instruction, isa.Repeat):
            repeats.append((instruction.count, advances[index]))
        elif isinstance(instruction, isa.Next) and repeats:
            count, advance = repeats.pop()
            moves = zip(registers, (0, *instruction.steps), advance, strict=True)
            registers = [value + step + (count - 1) * each for value, step, each in moves]


def _advances(instructions: Sequence[isa.Instruction]) -> dict[int, list[int]]:
    """What one iteration of each repeat adds to the registers, by the index of its `Repeat`."""
    advances: dict[int, list[int]] = {}
    repeats: list[tuple[int, int]] = []
    for index, instruction in enumerate(instructions):
        if isinstance(instruction, isa.Repeat):
            repeats.append((index, instruction.count))
            advances[index] = [0] * isa.REGISTERS
        elif isinstance(instruction, isa.Next) and repeats:
            start, count = repeats.pop()
            for register, step in enumerate(instruction.steps, 1):
                advances[start][register] += step
                if repeats:
                    advances[repeats[-1][0]][register] += count * advances[start][register]
    return advances


def _signed(value: int) -> int:
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


def _ceil(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
