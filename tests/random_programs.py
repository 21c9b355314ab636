"""Random legal programs with fully defined results, and random legal machines.

A program fills the live part of the chip, runs random instructions in random repeats, and writes
everything live to its outputs. `tests.sim.campaign` runs them on RTL.
"""

import dataclasses
import math
from random import Random

import numpy as np

from diastole.dsa import isa
from diastole.dsa.errors import UserError
from diastole.dsa.fixed import Alu
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.isa import Place, Region, Span, Storage, Stream
from diastole.dsa.knobs import SWITCHES
from diastole.dsa.legality import places
from diastole.dsa.program import Program, Slot, tensor_alignment
from diastole.sim import iss
from diastole.sim.iss.chip import DTYPES, Chip
from diastole.sim.iss.execution import actions
from diastole.sim.iss.nest import both, signed
from tests.random_operands import Arena, NoRoomError, Operands, used_lanes, whole

KINDS = ("load", "store", "halo", "matrix", "filter", "vector", "temporary", "transpose", "table")
_WEIGHTS = (4, 4, 1, 5, 4, 8, 2, 2, 1)
_NEEDS = {"filter": "filter_mode", "temporary": "single_port_accumulator"}
_SOURCE_BYTES = 9216
_SCATTER = range(2560, 5632)
"""The part of the workspace and outputs that random stores hit. It spans a 4 KiB boundary."""
_SMALLEST_INSTRUCTION_BYTES = 32


def random_hardware(seed, largest_side=16):
    """A legal machine, with about half of the optional features."""
    random = Random(seed)
    sides = [1 << power for power in range(1, largest_side.bit_length())]
    while True:
        cols = random.choice(sides)
        try:
            plain = Hardware(
                rows=random.choice(sides),
                cols=cols,
                vector_lanes=random.choice([side for side in sides if side <= cols]),
                scratchpad_kib=round(2 ** random.uniform(2, 9)),
                accumulator_kib=round(2 ** random.uniform(0, 7)),
                banks=random.randint(4, 32),
                bus_bytes=random.choice((4, 8, 16, 32, 64)),
                queue_depth=random.choice((2, 4, 8, 16)),
                instruction_kib=random.choice((1, 1, 2, 4, 8)),
                **random_memory(random.getrandbits(32)),
            )
        except UserError:
            continue
        return with_random_features(plain, random)


def with_random_features(hardware, random):
    while True:
        knobs = {name: random.random() < 0.5 for name in SWITCHES}
        knobs["max_burst_beats"] = random.choice((256, 256, 16, 1 << random.randint(0, 8)))
        knobs["axi_address_bits"] = random.choice((32, 32, 64, random.randint(33, 63)))
        knobs["window_bytes"] = hardware.window_bytes * random.choice((0.5, 0.5, 1, 1, 2))
        try:
            return hardware.replace(**knobs)
        except UserError:
            continue


def random_memory(seed):
    """Settings of the two knobs that need no new Verilator build."""
    random = Random(seed)
    return {
        "memory_latency": random.choice((1, 2, 3, random.randint(4, 100))),
        "memory_bytes_per_cycle": random.choice((64, 64, 16, 4, round(random.uniform(1, 12), 2))),
    }


def random_program(hardware, seed, *, length=24, kinds=KINDS, long_repeat=False, fill=None):
    """A program of about `length` random instructions of `kinds`, and inputs for it.

    `long_repeat` adds a repeat whose body is larger than the instruction buffer. `fill` is the
    value of every constant and input byte, which are otherwise random.
    """
    return _Generator(hardware, seed, kinds).build(length, long_repeat, fill)


@dataclasses.dataclass
class _Hole:
    """Where an instruction will go, and the registers and phases each time that it runs."""

    flip: int
    tiny: bool
    registers: list = dataclasses.field(default_factory=list)
    phases: list = dataclasses.field(default_factory=list)


class _Generator:
    def __init__(self, hardware, seed, kinds):
        self.hardware, self.random = hardware, Random(seed)
        self.kinds = [k for k in kinds if k not in _NEEDS or _NEEDS[k] in hardware.features]
        self.data = np.random.default_rng(seed)
        count = self.random.randint(2, min(hardware.banks, 9))
        spare = hardware.banks - count
        first = self.random.choice((0, spare, self.random.randint(0, spare)))
        edge = min(hardware.bank_bytes // 2, max(512, 8 * hardware.window_bytes))
        self.scratchpad = Arena(range(first, first + count), hardware.bank_bytes, edge)
        self.row = hardware.cols // hardware.vector_lanes
        rows = min(hardware.accumulator_bank_rows, max(4, min(24, edge // (2 * hardware.cols))))
        self.accumulator = Arena(
            range(ACCUMULATOR_BANKS), hardware.accumulator_bank_vectors, rows * self.row
        )
        self.chip = Chip(hardware, self.data)
        self.recent = {}

    def build(self, length, long_repeat, fill):
        items = self.outline(length, depth=0, visits=1)
        if long_repeat:
            size = self.hardware.instruction_kib * 1024 // _SMALLEST_INSTRUCTION_BYTES
            body = [_Hole(0, tiny=True) for _ in range(size + self.random.randint(1, 9))]
            items += [
                isa.Repeat(2),
                *body,
                isa.Repeat(2),
                _Hole(1, False),
                self.next(),
                self.next(),
            ]
        self.visit(items)
        prologue, body = self.prologue(), []
        for item in items:
            body += self.fill_hole(item) if isinstance(item, _Hole) else [item]
        epilogue, outputs = self.epilogue()
        source = self.data.integers(-128, 128, (2, _SOURCE_BYTES), np.int8)
        if fill is not None:
            source[:] = fill
        end = _aligned(outputs[-1].offset + outputs[-1].size_bytes, self.hardware)
        program = Program(
            self.hardware,
            (*prologue, *body, *epilogue, isa.Halt()),
            (_SOURCE_BYTES, _SCATTER.stop, _SOURCE_BYTES, end),
            (Slot("x", (_SOURCE_BYTES,), "int8", 0),),
            outputs,
            source[0].tobytes,
            ("fill", "body", "dump"),
            (0, len(prologue), len(prologue) + len(body)),
        )
        return self.drop_fences(program, {"x": source[1]}), {"x": source[1]}

    def outline(self, length, depth, visits):
        items = []
        while length > 0:
            if depth < isa.REPEAT_DEPTH and self.random.random() < (0.15 if length > 1 else 0.6):
                count = self.random.randint(1, max(1, min(4, 12 // visits)))
                inside = self.random.randint(1, min(length, 6))
                items += [isa.Repeat(count), *self.outline(inside, depth + 1, visits * count)]
                items.append(self.next())
                length -= inside
            else:
                items.append(_Hole(self.random.choice((0, 0, 0, 1, 2, 7, isa.PHASES - 1)), False))
                length -= 1
        return items

    def next(self):
        # High bits vanish from on-chip addresses, but not from guards or external offsets.
        units = (0, 1, 1, self.row, self.hardware.bus_bytes, (1 << 29) + self.row)
        steps = (self.random.choice(units) * self.random.randint(-2, 3) for _ in range(15))
        return isa.Next(tuple(steps))

    def visit(self, items):
        registers, phases = [0] * isa.REGISTERS, [False] * isa.PHASES
        repeats, index = [], 0
        while index < len(items):
            item = items[index]
            if isinstance(item, _Hole):
                phases[item.flip] ^= item.flip > 0
                item.registers.append(registers)
                item.phases.append(list(phases))
            elif isinstance(item, isa.Repeat):
                repeats.append([index, item.count])
            else:
                steps = zip(registers, (0, *item.steps), strict=True)
                registers = [signed(value + step) for value, step in steps]
                repeats[-1][1] -= 1
                if repeats[-1][1]:
                    index = repeats[-1][0]
                else:
                    repeats.pop()
            index += 1

    def fill_hole(self, hole):
        dice = Operands(self.random, self.hardware, hole.registers, self.recent)
        kind = self.random.choices(self.kinds, [_WEIGHTS[KINDS.index(k)] for k in self.kinds])[0]
        while True:
            try:
                first, *rest = getattr(self, kind)(dice, 1 if hole.tiny else 60)
                if isinstance(first, isa.Matrix | isa.Vector | isa.Transpose):
                    self.try_out(first, hole)
            except NoRoomError:
                continue
            if not isinstance(first, isa.Table):
                return [dataclasses.replace(first, flip=hole.flip), *rest]
            if hole.flip:
                return [dataclasses.replace(self.load(dice, 1)[0], flip=hole.flip), first]
            return [first]

    def try_out(self, instruction, hole):
        """Overlap between operands is easier to detect than to avoid."""
        for self.chip.registers, phases in zip(hole.registers, hole.phases, strict=True):
            self.chip.phases = sum(on << number for number, on in enumerate(phases))
            operands = {each[0]: self.chip.operand(*each) for each in places(instruction)}
            try:
                list(actions(self.chip, instruction, operands))
            except iss.ProgramError as error:
                if "outside its banks" in str(error):
                    raise
                raise NoRoomError from error

    def drop_fences(self, program, inputs):
        """Leave some transfers to the order that bank ownership gives them."""
        fenced = [n for n, each in enumerate(program.instructions) if getattr(each, "fence", False)]
        for index in self.random.sample(fenced, min(len(fenced), 3)):
            instructions = list(program.instructions)
            instructions[index] = dataclasses.replace(instructions[index], fence=False)
            candidate = dataclasses.replace(program, instructions=tuple(instructions))
            try:
                iss.run(candidate, inputs, hidden_races=False)
            except iss.ProgramError:
                continue
            program = candidate
        return program

    def load(self, dice, points):
        return [self.transfer(dice, points, isa.Load, self.random.choice(list(Region)))]

    def store(self, dice, points):
        region = self.random.choice((Region.WORKSPACE, Region.OUTPUTS, Region.OUTPUTS))
        return [self.transfer(dice, points, isa.Store, region)]

    def transfer(self, dice, points, kind, region):
        writable = region in (Region.WORKSPACE, Region.OUTPUTS)
        area = _SCATTER if writable else range(_SOURCE_BYTES)
        bus_bytes = self.hardware.bus_bytes
        long = points > 1 and dice.chance(0.15)
        run_bytes = dice.up_to(self.random.choice((300, 1500)) if long else 3 * bus_bytes)
        counts = dice.counts(isa.TRANSFER_LOOPS, min(points, 2 if long else 12))
        strides = dice.strides(counts, run_bytes, len(area), unit=self.random.choice((1, 1, 64)))
        reach = whole(counts).affine(0, strides)
        slack = len(area) - int(reach.max() - reach.min()) - run_bytes
        register, least, moves = dice.register(slack)
        near_page = min(max(4096 - area.start - dice.up_to(run_bytes), 0), slack - moves)
        gap = self.random.choice(
            (0, slack - moves, near_page, self.random.randint(0, slack - moves))
        )
        offset = signed(area.start + gap - int(reach.min()) - least)
        lead = max(((reach + offset + visit[register]) % bus_bytes).max() for visit in dice.visits)
        beats = math.ceil((lead + run_bytes) / bus_bytes) + self.random.choice((0, 0, 0, 1, 2))
        place, place_strides = dice.walk(
            self.scratchpad, counts, 1, run_bytes, written=kind is isa.Load, zero=0.1
        )
        fence = writable or dice.chance(0.1)
        fields = (run_bytes, beats, counts, strides, place_strides, fence)
        return kind(region, offset, register, area.stop, place, *fields)

    def halo(self, dice, points):
        """A load that hangs over both ends of its limit, and a guarded copy that hides that."""
        lanes = self.hardware.vector_lanes
        limit = self.random.choice((64, 128))
        before = self.random.randint(0, 70)
        rows = math.ceil((before + limit + self.random.randint(0, 70)) / lanes)
        place = dice.place(self.scratchpad, 0, rows * lanes, written=True)
        region = self.random.choice((Region.CONSTANTS, Region.INPUTS))
        load = self.copy(isa.Load, region, -before, limit, place, rows * lanes)
        if dice.chance(0.5):
            strides = (lanes, 0, 0)
            load = self.copy(isa.Load, region, -before, limit, place, lanes, rows, strides, strides)
        stream = Stream(Storage.I8, place, (lanes, 0, 0, 0, 0))
        guards = (isa.Guard(-before, limit, (lanes, 0, 0, 0, 0, 0), per_lane=True), isa.Guard())
        span = Span(lanes, lanes)
        return [load, isa.Vector((rows, 1, 1, 1, 1), span, stream, stream, guards=guards, pad=-7)]

    def matrix(self, dice, points):
        hardware, outer = self.hardware, range(isa.STREAM_LOOPS, isa.MATRIX_LOOPS)
        stream = dice.counts(isa.STREAM_LOOPS, min(points, self.accumulator.edge // self.row))
        counts = stream + dice.counts(len(outer), min(points, 12))
        if math.prod(stream) > 64 or math.prod(counts) > 5000:
            raise NoRoomError
        depth, width = dice.span(hardware.rows, outer), dice.span(hardware.cols, outer)
        guards, real = dice.guards(counts, depth.full)
        x = dice.walk(self.scratchpad, counts, depth.full, 1, used=used_lanes(counts, depth, real))
        palette, stored_rows = None, depth.full
        if hardware.int4_weights and dice.chance(0.5):
            values = tuple(self.random.randint(-128, 127) for _ in range(isa.PALETTE_ENTRIES))
            palette, stored_rows = isa.Palette(values), math.ceil(depth.full / 2)
        if hardware.second_shadow and dice.chance(0.5):
            tile_bytes = (stored_rows - 1) * hardware.cols + width.full
            w, w_strides = dice.walk(self.scratchpad, counts[2:], tile_bytes, 1, zero=0.1)
            w_row_stride = hardware.cols
        else:
            w, (w_row_stride, *w_strides) = dice.walk(
                self.scratchpad, (stored_rows, *counts[2:]), width.full, 1, zero=0.1
            )
        operands = (*x, w, tuple(w_strides), w_row_stride)
        return self.sum_up(dice, counts, operands, (depth, width), guards=guards, palette=palette)

    def filter(self, dice, points):
        hardware, outer = self.hardware, range(isa.STREAM_LOOPS, isa.MATRIX_LOOPS)
        depth, width = dice.up_to(hardware.rows), dice.span(hardware.cols, outer)
        line = dice.up_to(self.random.choice((depth, max(depth // 2, 1), 30)))
        taps = dice.up_to(min(line, hardware.rows))
        steps = tuple(self.random.choice((1, 1, 1, 2, 2, 3, isa.MAX_FILTER_STEP)) for _ in "xy")
        most_outputs = min(points, self.accumulator.edge // self.row)
        along = dice.up_to(min((line - 1) // steps[0] + 1, most_outputs))
        across = dice.up_to(min(most_outputs // along, 5))
        counts = (along, across, *dice.counts(len(outer), min(points, 6)))
        streamed = (across - 1) * steps[1] * line + (along - 1) * steps[0] + depth
        raster = (line, math.ceil(streamed / line), *counts[2:])
        if math.prod(raster) > 5000:
            raise NoRoomError
        guards, real = dice.guards(raster, width.full)
        used = both(
            used_lanes(raster, width, real),
            whole(raster).affine(0, (1, line))[..., None] < streamed,
        )
        x = dice.walk(self.scratchpad, raster, width.full, 1, used=used, zero=0.05)
        kernel = (taps, math.ceil(depth / line), *counts[2:])
        w, (w_row_stride, w_line_stride, *w_strides) = dice.walk(
            self.scratchpad, kernel, width.full, 1, zero=0.1
        )
        operands, spans = (*x, w, tuple(w_strides), w_row_stride), (Span(depth, depth, 2), width)
        pattern = isa.Filter(line, taps, w_line_stride, steps)
        return self.sum_up(dice, counts, operands, spans, guards=guards, filter=pattern)

    def sum_up(self, dice, counts, operands, spans, **fields):
        """A `Matrix` of the given operands, into random rows of the accumulator."""
        reduce_loops = self.random.randint(0, isa.MATRIX_LOOPS - isa.STREAM_LOOPS)
        moving = [1 if n - 2 in range(reduce_loops) else count for n, count in enumerate(counts)]
        room = self.accumulator.edge * self.random.choice((1, 2))
        strides = dice.strides(counts, self.row, room, unit=self.row, zero=0.1)
        if dice.chance(0.8):
            strides = dice.strides(moving, self.row, room, unit=self.row, zero=0.1)
            strides = tuple(s * (a == b) for s, a, b in zip(strides, moving, counts, strict=True))
        if self.hardware.single_port_accumulator and dice.chance(0.5):
            strides = (self.row, counts[0] * self.row, *(2 * stride for stride in strides[2:]))
        reach = whole(counts).affine(0, strides)
        low, high = int(reach.min()), int(reach.max()) + self.row
        out = dice.place(self.accumulator, low, high, unit=self.row, written=True)
        fields["pad"] = self.random.randint(-128, 127)
        return [
            isa.Matrix(
                counts, *operands, out, strides, *spans, reduce_loops, dice.chance(0.4), **fields
            )
        ]

    def stream(self, dice, counts, lanes, used, written=False):
        storage = self.random.choice(list(Storage))
        zero = 0.05 if written else 0.35
        if storage == Storage.ACCUMULATOR:
            walk = dice.walk(
                self.accumulator, counts, lanes, 0, used=used, written=written, zero=zero
            )
            return Stream(storage, *walk)
        size = DTYPES[storage].itemsize
        if not written and dice.chance(0.2):
            return Stream(storage, *dice.walk(self.scratchpad, counts, 1, size), broadcast=True)
        walk = dice.walk(
            self.scratchpad, counts, lanes, size, used=used, written=written, zero=zero
        )
        return Stream(storage, *walk)

    def vector(self, dice, points):
        random = self.random
        counts = dice.counts(isa.VECTOR_LOOPS, points)
        span = dice.span(self.hardware.vector_lanes, range(isa.VECTOR_LOOPS))
        guards, real = dice.guards(counts, span.full)

        def source(streamed, constant, real=None):
            if not dice.chance(streamed):
                return constant
            return self.stream(dice, counts, span.full, used_lanes(counts, span, real))

        fields = {"a": source(0.92, dice.word(), real), "guards": guards, "pad": dice.word()}
        if dice.chance(0.6):
            fields |= {"alu": random.choice(list(Alu)), "b": source(0.6, dice.word())}
        if dice.chance(0.25):
            fields["lift"] = random.choice((1, 2, 8, 20, random.randrange(32)))
        if dice.chance(0.6):
            shift = random.choice(
                (0, 1, 2, 7, 30, 31, 32, 33, 36, random.randrange(64), dice.word())
            )
            fields |= {"product": random.choice(list(isa.Product)), "d": source(0.25, shift)}
            fields["c"] = source(0.5, random.choice((dice.word(), 1 << 30, 3 << 29)))
        if dice.chance(0.4):
            fields |= {"combine": random.choice(list(isa.Combine)), "e": source(0.6, dice.word())}
        if dice.chance(0.2):
            fields["low"], fields["high"] = sorted((dice.word(), dice.word()))
        reduce_loops = random.randint(1, isa.VECTOR_LOOPS) if dice.chance(0.4) else 0
        across_lanes = dice.chance(0.2)
        kept = (1,) * reduce_loops + counts[reduce_loops:]
        out = self.stream(dice, kept, 1 if across_lanes else span.full, None, written=True)
        if isinstance(fields["a"], Stream) and real is None and dice.chance(0.15):
            out = dataclasses.replace(fields["a"], broadcast=False)
            if fields["a"].broadcast or span.full != span.last:
                raise NoRoomError
        out = dataclasses.replace(out, strides=(0,) * reduce_loops + out.strides[reduce_loops:])
        fields |= {"reduce": random.choice(list(isa.Combine)), "reduce_loops": reduce_loops}
        fields |= {"across_lanes": across_lanes, "lookup": dice.chance(0.15)}
        return [isa.Vector(counts, span, out, **fields)]

    def temporary(self, dice, points):
        """A vector that writes one bank of the accumulator while it is still reading it."""
        arena, lanes = self.accumulator, self.hardware.vector_lanes
        bank = self.random.choice(arena.banks)
        source, out = [place for place in self.edges(arena) if place.first_bank == bank]
        strides = [self.random.choice((0, 1, 2 * self.row, *[self.row] * 7)) for _ in "abo"]
        room = min(points, (arena.edge - self.row - 1) // max(*strides, 1) + 1)
        inner = dice.up_to(self.random.choice((room, min(room, 5))))
        pitch = min(inner + self.random.randint(0, 1), room)
        counts = (inner, room // pitch, dice.up_to(min(points, 2)), 1, 1)
        a, b, out = (
            Stream(Storage.ACCUMULATOR, place, (stride, stride * pitch, 0, 0, 0))
            for place, stride in zip((source, source, out), strides, strict=True)
        )
        if dice.chance(0.5):
            b = dataclasses.replace(b, place=Place(source.address + self.row, bank, 1))
        options = {"alu": Alu.SUB, "b": self.random.choice((b, dice.word())), "e": dice.word()}
        if dice.chance(0.2):
            options["reduce_loops"] = 1
            out = dataclasses.replace(out, strides=(0, 1, 0, 0, 0))
        span = Span(lanes, lanes)
        return [isa.Vector(counts, span, out, a, across_lanes=dice.chance(0.2), **options)]

    def transpose(self, dice, points):
        counts = dice.counts(isa.TRANSPOSE_LOOPS, min(points, 8))
        height, width = (dice.up_to(self.hardware.vector_lanes) for _ in "hw")
        source, reads = dice.walk(self.scratchpad, (height, *counts), width, 1, zero=0.05)
        out, writes = dice.walk(self.scratchpad, (width, *counts), height, 1, written=True, zero=0)
        operands = (source, reads[0], reads[1:], out, writes[0], writes[1:])
        return [isa.Transpose(counts, height, width, *operands)]

    def table(self, dice, points):
        storage = self.random.choice(list(DTYPES))
        size_bytes = isa.TABLE_ENTRIES * DTYPES[storage].itemsize
        return [isa.Table(dice.place(self.scratchpad, 0, size_bytes), storage)]

    def copy(self, kind, region, offset, limit, place, run_bytes, count=1, *strides):
        """A plain transfer, of one run unless `count` and both kinds of stride are given."""
        strides = strides or ((0, 0, 0), (0, 0, 0))
        bus_bytes = self.hardware.bus_bytes
        lead = max((offset + run * strides[0][0]) % bus_bytes for run in range(count))
        beats = math.ceil((lead + run_bytes) / bus_bytes)
        return kind(region, offset, 0, limit, place, run_bytes, beats, (count, 1, 1), *strides)

    def edges(self, arena):
        """The place of each live edge, all of `arena.edge` addresses."""
        for bank in arena.banks:
            yield Place(bank * arena.bank_size, bank, 1)
            yield Place((bank + 1) * arena.bank_size - arena.edge, bank, 1)

    def prologue(self):
        edge, lanes = self.scratchpad.edge, self.hardware.vector_lanes
        edges = list(self.edges(self.scratchpad))
        instructions = []
        for place in edges:
            region = self.random.choice((Region.CONSTANTS, Region.INPUTS))
            offset = self.random.randint(0, _SOURCE_BYTES - edge)
            instructions.append(self.copy(isa.Load, region, offset, _SOURCE_BYTES, place, edge))
        for place in self.edges(self.accumulator):
            counts = (self.accumulator.edge, 1, 1, 1, 1)
            step = int(4 * lanes + self.accumulator.edge <= edge)
            source = Stream(Storage.I16, self.random.choice(edges), (step, 0, 0, 0, 0))
            out = Stream(Storage.ACCUMULATOR, place, (1, 0, 0, 0, 0))
            instructions.append(isa.Vector(counts, Span(lanes, lanes), out, source))
        for region in (Region.WORKSPACE, Region.OUTPUTS):
            runs = (len(_SCATTER) // 256, (256, 0, 0), (19, 0, 0))
            start, place = _SCATTER.start, self.random.choice(edges)
            instructions.append(
                self.copy(isa.Store, region, start, _SCATTER.stop, place, 256, *runs)
            )
        return [*instructions, isa.Table(edges[0], Storage.I16)]

    def epilogue(self):
        edge, lanes = self.scratchpad.edge, self.hardware.vector_lanes
        edges = list(self.edges(self.scratchpad))
        instructions, outputs = [], [Slot("scatter", (len(_SCATTER),), "int8", _SCATTER.start)]

        def dump(name, place, size_bytes):
            offset = _aligned(outputs[-1].offset + outputs[-1].size_bytes, self.hardware)
            outputs.append(Slot(name, (size_bytes,), "int8", offset))
            limit = _aligned(offset + size_bytes, self.hardware)
            instructions.append(
                self.copy(isa.Store, Region.OUTPUTS, offset, limit, place, size_bytes)
            )

        for number, place in enumerate(edges):
            dump(f"scratchpad{number}@{place.address}", place, edge)
        batch = edge // (4 * lanes)
        for number, place in enumerate(self.edges(self.accumulator)):
            for start in range(0, self.accumulator.edge, batch):
                count = min(batch, self.accumulator.edge - start)
                part = dataclasses.replace(place, address=place.address + start)
                out = Stream(Storage.I32, self.random.choice(edges), (4 * lanes, 0, 0, 0, 0))
                source = Stream(Storage.ACCUMULATOR, part, (1, 0, 0, 0, 0))
                instructions.append(
                    isa.Vector((count, 1, 1, 1, 1), Span(lanes, lanes), out, source)
                )
                dump(f"accumulator{number}@{part.address}", out.place, 4 * lanes * count)
        dump("tail", edges[0], 2 * self.random.randint(0, 40) + 1)
        return instructions, tuple(outputs)


def _aligned(size_bytes, hardware):
    return size_bytes + -size_bytes % tensor_alignment(hardware)
