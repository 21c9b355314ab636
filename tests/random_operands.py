"""Random on-chip operands that stay inside the memory that a random program keeps defined."""

import math
from dataclasses import dataclass

import numpy as np

from diastole.dsa import isa
from diastole.sim.iss.nest import Box, both, signed


class NoRoomError(Exception):
    """The dice asked for more than fits; roll again."""


@dataclass(frozen=True)
class Arena:
    """The live part of a memory: `edge` addresses at both ends of each of `banks`.

    Even the largest memory is then quick to fill, yet operands meet every bank boundary.
    """

    banks: range
    bank_size: int
    edge: int

    def intervals(self, banks):
        """The live address ranges of `banks`, as long as they can be."""
        found = []
        for bank in banks:
            low, high = bank * self.bank_size, (bank + 1) * self.bank_size
            for part in (range(low, low + self.edge), range(high - self.edge, high)):
                start = found.pop().start if found and found[-1].stop >= part.start else part.start
                found.append(range(start, part.stop))
        return found


class Operands:
    """Rolls the operands of one instruction, which runs once for each of `visits`' registers."""

    def __init__(self, random, hardware, visits, recent):
        self.random, self.hardware, self.visits, self.recent = random, hardware, visits, recent

    def chance(self, probability):
        return self.random.random() < probability

    def up_to(self, most):
        """From 1 to `most`, and often one of those two."""
        return self.random.choice((1, most, most, *(self.random.randint(1, most) for _ in "abc")))

    def counts(self, loops, most_points):
        counts = [1] * loops
        if most_points > 1 and self.chance(0.02):
            counts[self.random.randrange(loops)] = self.random.choice((256, 1025, isa.MAX_COUNT))
            return tuple(counts)
        for loop in self.random.sample(range(loops), min(self.random.randint(0, loops + 1), loops)):
            room = most_points // math.prod(counts)
            counts[loop] = self.random.randint(1, min(room, self.random.choice((2, 3, 3, 5, 20))))
        return tuple(counts)

    def strides(self, counts, width, room, *, unit=1, zero=0.25):
        """Strides of either sign that dense, gappy and overlapping layouts would have."""
        strides = [0] * len(counts)
        extent = width
        for loop in self.random.sample(range(len(counts)), len(counts)):
            if self.chance(zero):
                continue
            if counts[loop] == 1:
                strides[loop] = self.random.randint(-40, 40) * unit
                continue
            most = max(room - extent, 0) // (counts[loop] - 1) // unit
            dense = math.ceil(extent / unit)
            wanted = self.random.choice(
                (dense, dense, dense + 1, self.random.randint(1, dense + 3))
            )
            step = wanted if wanted <= most else self.random.randint(0, most)
            strides[loop] = step * unit * self.random.choice((1, 1, 1, -1))
            extent += step * unit * (counts[loop] - 1)
        return tuple(strides)

    def register(self, slack, *, unit=1, bits=32):
        """A register that moves by at most `slack`, with its least value and how far it moves."""
        half = 1 << bits - 1
        for register in self.random.sample(range(isa.REGISTERS), 4):
            first = self.visits[0][register]
            moves = [(visit[register] - first + half) % (2 * half) - half for visit in self.visits]
            if max(moves) - min(moves) <= slack and not any(move % unit for move in moves):
                return register, first + min(moves), max(moves) - min(moves)
        return 0, 0, 0

    def place(self, arena, low, high, *, unit=1, written=False):
        """A place whose addresses from start + `low` to start + `high` are live."""
        if not written and arena in self.recent and self.chance(0.5):
            first, count, phase, interval = self.recent[arena]
        else:
            count = min(self.random.choice((1, 1, 1, 2, 2, 3)), len(arena.banks))
            twin = 2 * count <= len(arena.banks) and self.chance(0.4)
            phase = self.random.choice((1, 2, 7, isa.PHASES - 1)) if twin else 0
            first = self.random.choice(arena.banks[: len(arena.banks) - count * (1 + twin) + 1])
            interval = self.random.choice(arena.intervals(range(first, first + count)))
        slack = len(interval) - (high - low)
        if slack < 0:
            raise NoRoomError
        if written:
            self.recent[arena] = first, count, phase, interval
        register, least, moves = self.register(slack, unit=unit, bits=self.hardware.address_bits)
        slack = (slack - moves) // unit
        gap = self.random.choice((0, slack, self.random.randint(0, slack))) * unit
        return isa.Place(signed(interval.start + gap - low - least), first, count, register, phase)

    def walk(self, arena, counts, lanes, step, *, used=None, written=False, zero=0.25):
        """A place and strides for `lanes` elements of `step` addresses; 0 means one vector.

        Only the used elements must fit, so the others often hang outside the banks.
        """
        width = max(lanes * step, 1)
        strides = self.strides(counts, width, arena.edge * self.random.choice((1, 2)), zero=zero)
        firsts = whole(counts).affine(0, strides)[..., None] + np.arange(lanes) * step
        if used is not None and used.any():
            firsts, used = np.broadcast_arrays(firsts, used)
            firsts = firsts[used]
        low, high = int(firsts.min()), int(firsts.max()) + max(step, 1)
        return self.place(arena, low, high, written=written), strides

    def span(self, most, loops):
        full = self.up_to(most)
        return isa.Span(full, self.up_to(full), self.random.choice(loops))

    def guards(self, counts, lanes):
        """Guards that cut an edge or two off the nest, and where they hold at some visit."""
        guards = [isa.Guard()] * isa.GUARDS
        for which in range(isa.GUARDS):
            if self.chance(0.65):
                continue
            scale = self.random.choice((1, 1, 1, 1, 9000))
            strides = [self.random.choice((0, 0, 1, 1, 2, -1, 3)) * scale for _ in counts]
            strides += [0] * (isa.MATRIX_LOOPS - len(counts))
            per_lane = self.chance(0.5)
            positions = whole(counts).affine(0, strides)
            extent = int(positions.max() - positions.min()) + (lanes if per_lane else 1)
            register, least, _ = self.register(extent)
            cut = self.random.randint(0, (extent + 1) // 3) + self.chance(0.05)
            bound = self.random.choice((extent, max(extent - 2 * cut, 0), (1 << 31) - 1))
            offset = signed(-int(positions.min()) - cut - least)
            guards[which] = isa.Guard(offset, bound, tuple(strides), per_lane, register)
        masks = [whole(counts).real(guards, visit, lanes) for visit in self.visits]
        if any(mask is None for mask in masks):
            return tuple(guards), None
        return tuple(guards), np.logical_or.reduce(np.broadcast_arrays(*masks))

    def word(self):
        extreme = self.random.choice((0, 1, -1, -128, 127, -(1 << 31), (1 << 31) - 1))
        small, large = self.random.randint(-300, 300), signed(self.random.getrandbits(32))
        return self.random.choice((extreme, small, small, large))


def whole(counts):
    return Box(counts, tuple(map(range, counts)))


def used_lanes(counts, span, real=None):
    return both(whole(counts).active(span, span.full), real)
