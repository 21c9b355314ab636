"""Loop nests as arrays: one axis per loop, outermost first, of length 1 where nothing varies."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.fixed import Values

Mask = npt.NDArray[np.bool_]
_CACHED_POINTS = 1 << 13


@dataclass(frozen=True)
class Box:
    """Consecutive points of a loop nest. Both fields list loops innermost first."""

    counts: Sequence[int]
    ranges: tuple[range, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(span) for span in reversed(self.ranges))

    def index(self, loop: int) -> Values:
        """The values of one loop's index."""
        return _index(self.ranges, loop)

    def affine(self, start: int, strides: Sequence[int]) -> Values:
        """`start + sum(strides * indices)`, correct in its low 32 bits."""
        # Repeats run the same small nests again and again, from other starts.
        is_small = math.prod(self.shape) <= _CACHED_POINTS
        offsets = _cached_offsets if is_small else _offsets
        return offsets(self.ranges, tuple(strides)) + signed(start)

    def serial(self) -> Values:
        """Each point's position in the order of execution."""
        weights = [math.prod(self.counts[:loop]) for loop in range(len(self.counts))]
        return sum(
            (self.index(loop) * weight for loop, weight in enumerate(weights)),
            np.zeros(1, np.int64),
        )

    def active(self, span: isa.Span, lanes: int) -> Mask | None:
        """Which of `lanes` lanes are active, on one more axis. None means all of them."""
        if span.full == span.last == lanes:
            return None
        loop = span.loop if span.full != span.last else 0
        widths = np.where(self.index(loop) == self.counts[loop] - 1, span.last, span.full)
        return np.arange(lanes) < widths[..., None]

    def real(
        self, guards: Sequence[isa.Guard], registers: Sequence[int], lanes: int
    ) -> Mask | None:
        """Where every guard holds, on one more axis for the lanes. None means everywhere."""
        mask = None
        for guard in guards:
            if guard == isa.NO_GUARDS[0]:
                continue
            position = self.affine(guard.offset + registers[guard.register], guard.strides)
            position = position[..., None] + (np.arange(lanes) if guard.per_lane else 0)
            holds = (position & 0xFFFFFFFF) < guard.bound
            if not holds.all():
                mask = both(mask, holds)
        return mask


def _index(ranges: tuple[range, ...], loop: int) -> Values:
    shape = (1,) * (len(ranges) - 1 - loop) + (-1,) + (1,) * loop
    return np.arange(ranges[loop].start, ranges[loop].stop, dtype=np.int64).reshape(shape)


def _offsets(ranges: tuple[range, ...], strides: tuple[int, ...]) -> Values:
    fixed, moving = 0, []
    for loop, (span, stride) in enumerate(zip(ranges, strides, strict=False)):
        if len(span) == 1:
            fixed += stride * span.start
        elif stride:
            moving.append(_index(ranges, loop) * signed(stride))
    return sum(moving, np.full((1,) * len(ranges), signed(fixed), np.int64))


_cached_offsets = lru_cache(maxsize=512)(_offsets)


def boxes(counts: Sequence[int], most_points: int) -> Iterator[Box]:
    """The nest in order of execution, in pieces small enough to hold as arrays."""
    if math.prod(counts) <= most_points:
        yield Box(counts, tuple(map(range, counts)))
        return
    pieces = []
    room = max(most_points, 1)
    for count in counts:
        step = min(count, room)
        pieces.append([range(start, min(start + step, count)) for start in range(0, count, step)])
        room = room // count if step == count else 1
    for ranges in itertools.product(*reversed(pieces)):
        yield Box(counts, ranges[::-1])


def spread(values: npt.NDArray[Any], shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """`np.broadcast_to`, without its overhead where there is nothing to do."""
    return values if values.shape == shape else np.broadcast_to(values, shape)


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    """The conjunction of masks, where None is true everywhere."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def signed(value: int) -> int:
    """The low 32 bits, as a signed value."""
    return (int(value) + (1 << 31) & 0xFFFFFFFF) - (1 << 31)
