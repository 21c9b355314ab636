"""Random memory systems, and random programs that do little but use the bus.

The programs meet what pacing must allow for: runs across the edges of bursts and over both ends of
a limit, at addresses that repeats or data move. They also use coded loads where the machine can.
"""

import math
from random import Random

import numpy as np

from diastole.dsa import coding, isa
from diastole.dsa.isa import Place, Region, Span, Storage, Stream
from diastole.dsa.program import Program, Slot
from diastole.dsa.system import BUFFERS, WRITTEN_BUFFERS, Memory, System
from tests.machines import TINY

PACED = TINY.replace(
    queue_depth=4,
    clock_gating=True,
    single_port_queues=True,
    weight_coding=True,
    runtime_addresses=True,
    paced_bursts=True,
    ordered_bus=True,
    max_burst_beats=16,
    axi_address_bits=44,
)
"""Every feature of the bus, on the smallest array."""

_AREA = range(3072, 5120)
"""The part of each region that is defined. It spans a 4 KiB boundary."""
_TILE_BYTES = 1024
_DATA_BANKS, _WORD_BANK, _JUNK_BANK = (0, 1), 2, 3
_LONGEST_LOOKUP = 100
_RUNTIME = isa.REGISTERS - 1
_WRITTEN = (Region.WORKSPACE, Region.OUTPUTS)
_ONCE = (1, 1, 1), (0, 0, 0), (0, 0, 0)


def random_system(hardware, seed):
    """`hardware` in front of any memories that its knobs allow."""
    random, paced = Random(seed), hardware.paced_bursts
    holders = [random.randrange(random.randint(1, 3) if paced else 1) for _ in BUFFERS]
    memories = []
    for number in sorted(set(holders)):
        holds = tuple(each for each, at in zip(BUFFERS, holders, strict=True) if at == number)
        slow = round(random.uniform(0.3, hardware.bus_bytes), 2)
        memory = Memory(
            name=f"memory{number}",
            holds=holds,
            writable=any(each in holds for each in WRITTEN_BUFFERS),
            latency_cycles=random.choice((1, 2, random.randint(3, 20), random.randint(20, 150))),
            bytes_per_cycle=random.choice((128, hardware.bus_bytes / 2, 1, slow, slow)),
            shared_bandwidth=paced and hardware.ordered_bus and random.random() < 0.5,
            outstanding_bursts=random.choice((None, 1, 2, 2, 3, 9)) if paced else None,
            burst_cycles=random.choice((0, 0, 1, random.randint(2, 40))) if paced else 0,
        )
        memories.append(memory)
    return hardware.with_system(System(f"random{seed}", tuple(memories)))


def random_transfers(hardware, seed, blocks=4):
    """A program of `blocks` nests of repeats, and inputs for it."""
    return _Generator(hardware, seed).build(blocks)


class _Generator:
    def __init__(self, hardware, seed):
        self.hardware, self.random = hardware, Random(seed)
        self.data = np.random.default_rng(seed)
        inside = [self.random.randrange(_AREA.start, _AREA.stop - _LONGEST_LOOKUP) for _ in "12345"]
        wild = [-5, _AREA.stop - 9, _AREA.stop + 200, 1 << 30, (1 << 31) - 1, -(1 << 31)]
        self.inside_words, self.words = len(inside), [*inside, *wild]
        self.constants = bytearray(self.data.bytes(_AREA.stop))
        self.constants[: 4 * len(self.words)] = np.array(self.words, "<i4").tobytes()
        self.register = 0
        """The value of register 1 between nests."""

    def build(self, blocks):
        code = [
            self.copy(isa.Load, Region.INPUTS, _AREA.start + bank, bank) for bank in _DATA_BANKS
        ]
        code.append(self.copy(isa.Load, Region.CONSTANTS, 0, _WORD_BANK, 4 * len(self.words)))
        for region in (Region.WORKSPACE, Region.OUTPUTS):
            for bank, offset in zip(_DATA_BANKS, _AREA[::_TILE_BYTES], strict=True):
                code.append(self.copy(isa.Store, region, offset, bank))
        for _ in range(blocks):
            code += self.nest()
        for bank in _DATA_BANKS:
            code.append(self.copy(isa.Store, Region.OUTPUTS, _TILE_BYTES * (1 + bank), bank))
        self.constants += bytes(-len(self.constants) % 128)
        program = Program(
            self.hardware,
            (*code, isa.Halt()),
            (len(self.constants), *(_AREA.stop,) * 3),
            (Slot("x", (_AREA.stop,), "int8", 0),),
            (Slot("y", (_AREA.stop - _TILE_BYTES,), "int8", _TILE_BYTES),),
            bytes(self.constants).__bytes__,
        )
        return program, {"x": self.data.integers(-128, 128, _AREA.stop, np.int8)}

    def place(self, bank, offset=0):
        return Place(bank * self.hardware.bank_bytes + offset, bank, 1)

    def tile(self, size_bytes):
        bank = self.random.choice(_DATA_BANKS)
        return self.place(bank, self.random.randint(0, _TILE_BYTES - size_bytes))

    def beats(self, starts, run_bytes):
        bus_bytes = self.hardware.bus_bytes
        return math.ceil((max(start % bus_bytes for start in starts) + run_bytes) / bus_bytes)

    def copy(self, kind, region, offset, bank, size_bytes=_TILE_BYTES):
        beats = self.beats([offset], size_bytes)
        return kind(
            region, offset, 0, _AREA.stop, self.place(bank), size_bytes, beats, *_ONCE, True
        )

    def nest(self):
        """Two repeats, one inside the other, that step register 1."""
        unit = self.random.choice((1, 4, 64, 64))
        outer, inner = (self.random.randint(1, 3) for _ in "oi")
        outer_step, inner_step = (unit * self.random.randint(-1, 1) for _ in "oi")
        lap = outer_step + inner * inner_step
        around = [self.register + lap * turn for turn in range(outer)]
        within = [value + inner_step * turn for value in around for turn in range(inner)]
        self.register += outer * lap
        others = (0,) * (isa.REGISTERS - 2)
        return [
            *(isa.Repeat(outer), *self.some(around, unit), isa.Repeat(inner)),
            *(*self.some(within, unit), isa.Next((inner_step, *others))),
            isa.Next((outer_step, *others)),
        ]

    def some(self, values, unit):
        kinds = [self.transfer] * 4 + [self.halo]
        if self.hardware.weight_coding:
            kinds.append(self.coded)
        if self.hardware.runtime_addresses:
            kinds.append(self.lookup)
        chosen = self.random.choices(kinds, k=self.random.randint(1, 3))
        return [instruction for kind in chosen for instruction in kind(values, unit)]

    def transfer(self, values, unit):
        random = self.random
        kind = random.choice((isa.Load, isa.Load, isa.Store))
        region = random.choice(list(Region) if kind is isa.Load else _WRITTEN)
        run_bytes = unit * random.randint(1, max(1, random.choice((8, 64, 320)) // unit))
        count, stride = random.randint(1, 3), run_bytes + unit * random.randint(0, 1)
        register = random.randint(0, 1)
        moves = [register * value + stride * run for value in values for run in range(count)]
        room = _AREA.stop - run_bytes - max(moves) + min(moves)
        near_page = min(max(4096 - unit * random.randint(0, 4), _AREA.start), room)
        first = random.choice((near_page, random.randint(_AREA.start, room))) // unit * unit
        offset = first - min(moves)
        beats = self.beats([offset + move for move in moves], run_bytes) + random.choice((0, 0, 1))
        loops = (count, 1, 1), (stride, 0, 0), (run_bytes, 0, 0)
        fields = (_AREA.stop, self.tile(count * run_bytes), run_bytes, beats, *loops)
        return [kind(region, offset, register, *fields, fence=region in _WRITTEN)]

    def halo(self, values, unit):
        """Its bytes are unspecified, so only its cycles and its bursts count."""
        random = self.random
        limit = random.choice((1, 64, random.randint(1, 700), random.randint(1, _AREA.stop)))
        run_bytes = random.randint(1, random.choice((30, 400)))
        offset = random.choice((0, limit)) - random.randint(-9, run_bytes + 9) - values[0]
        beats = self.beats([offset + value for value in values], run_bytes)
        region = random.choice((Region.CONSTANTS, Region.INPUTS))
        return [
            isa.Load(region, offset, 1, limit, self.place(_JUNK_BANK), run_bytes, beats, *_ONCE)
        ]

    def coded(self, values, unit):
        bus_bytes, count = self.hardware.bus_bytes, self.random.randint(1, 2)
        run_bytes = self.random.randint(1, self.random.choice((40, _TILE_BYTES // count)))
        bounds = (1 << self.data.integers(2, 8, (count, run_bytes))).repeat(9, 1)[:, :run_bytes]
        runs = self.data.integers(-bounds, bounds).astype(np.int8)
        beats = int(coding.coded_beats(runs, bus_bytes).max()) + self.random.choice((0, 0, 5))
        self.constants += bytes(-len(self.constants) % bus_bytes)
        offset, stride = len(self.constants), beats * bus_bytes
        for run in runs:
            self.constants += (coding.encode(run.tobytes(), bus_bytes) + self.data.bytes(stride))[
                :stride
            ]
        fields = (len(self.constants), self.tile(count * run_bytes), run_bytes, beats)
        loops = (count, 1, 1), (stride, 0, 0), (run_bytes, 0, 0)
        return [isa.Load(Region.CONSTANTS, offset, 0, *fields, *loops, coded=True)]

    def lookup(self, values, unit):
        """A word from data steers a load, a store or a guard."""
        random, use = self.random, self.random.choice(("load", "store", "guard"))
        number = random.randrange(self.inside_words if use == "load" else len(self.words))
        setting = isa.SetRegister(_RUNTIME, self.place(_WORD_BANK, 4 * number))
        if use == "guard":
            lanes, strides = self.hardware.vector_lanes, (0,) * (isa.VECTOR_LOOPS - 1)
            stream = Stream(Storage.I8, self.tile(8 * lanes), (lanes, *strides))
            guard = isa.Guard(-2 - self.words[number], 4, (1, 0, *strides), register=_RUNTIME)
            guarded = {"guards": (guard, isa.Guard()), "pad": 7}
            counts = (8, 1, 1, 1, 1)
            return [setting, isa.Vector(counts, Span(lanes, lanes), stream, stream, **guarded)]
        kind, regions = (isa.Load, list(Region)) if use == "load" else (isa.Store, _WRITTEN)
        run_bytes = random.randint(1, _LONGEST_LOOKUP)
        fields = (self.tile(run_bytes), run_bytes, self.beats([-1], run_bytes), *_ONCE, True)
        return [setting, kind(random.choice(regions), 0, _RUNTIME, _AREA.stop, *fields)]
