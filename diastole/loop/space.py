"""The designs that a study may choose from, and which of them are next to each other."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from diastole.dsa.errors import UserError, suggestion
from diastole.dsa.knobs import Choice, Number
from diastole.loop.design import PRECISIONS, SETTINGS, Design, Value

Place = tuple[int, ...]
"""One index into the values of each axis."""

REMEMBERED = 50_000
"""Designs that a search keeps at hand, at a few kilobytes each. It considers far more."""
_EITHER = (False, True)


def _between_powers(low: int, high: int, steps: int) -> tuple[int, ...]:
    """Whole numbers from `low` to `high`, in `steps` equal steps from each power of two."""
    powers = (1 << exponent for exponent in range(high.bit_length()))
    sizes = {power + power * step // steps for power in powers for step in range(steps)}
    return tuple(sorted(size for size in sizes if low <= size <= high))


# Arrays stop at 64 a side so that any point of the front builds in Verilator in minutes. With 4 to
# 7 banks, or twice as many, every size of scratchpad here can be made of whole macros.
DEFAULT_VARY: Mapping[str, tuple[Value, ...]] = {
    "rows": (4, 8, 16, 32, 64),
    "cols": (4, 8, 16, 32, 64),
    "scratchpad_kib": _between_powers(16, 1024, 4),
    "accumulator_kib": _between_powers(2, 128, 2),
    "banks": (*_between_powers(4, 16, 4), 20, 24, 32),
    "vector_lanes": (2, 4, 8, 16, 32, 64),
    "bus_bytes": (4, 8, 16, 32, 64),
    "queue_depth": (2, 4, 8, 16),
    "instruction_kib": (1, 2, 4, 8),
    "window_bytes": ("1x", "2x"),
    "clock_gating": (True,),
    "filter_mode": _EITHER,
    "single_port_accumulator": _EITHER,
    "single_port_queues": _EITHER,
    "second_shadow": _EITHER,
    "early_start": _EITHER,
    "weight_coding": _EITHER,
    "int4_weights": _EITHER,
    "runtime_addresses": _EITHER,
    "resident_weights": _EITHER,
    **{name: choice.values for name, choice in PRECISIONS.items()},
}
"""A study leaves out those that it fixes, has no price for, or could not use."""
_PORTS = ("rows", "cols", "bus_bytes")
"""`window_bytes=2x` is twice the widest of these."""
_MEMORIES = ("scratchpad_kib", "banks", "accumulator_kib")
_FOLLOWERS = ("banks", "vector_lanes", "window_bytes")
"""These have defaults that follow other knobs, so they are the first to make way for a step."""


def parse_vary(arguments: Iterable[str]) -> dict[str, tuple[Value, ...]]:
    """`KNOB=A,B,C` arguments as the mapping that `Study.vary` takes."""
    vary: dict[str, tuple[Value, ...]] = {}
    for argument in arguments:
        name, equals, listed = (part.strip() for part in argument.partition("="))
        try:
            if not equals:
                raise UserError("Write KNOB=A,B,C, such as rows=8,16,32 or array=8x32,16x16.")
            if name in vary:
                raise UserError(f"{name} is varied twice. List all its values in one --vary.")
            vary[name] = axis_values(name, [word for word in listed.split(",") if word.strip()])
        except UserError as error:
            raise UserError(f"--vary {argument}: {error}") from error
    return vary


def axis_values(name: str, values: Sequence[Any]) -> tuple[Value, ...]:
    """The distinct values of one axis, each legal on its own. `LOW..HIGH` doubles its way up."""
    names = [*SETTINGS, "array"]
    if name not in names:
        raise UserError(f"There is no knob {name!r}. {suggestion(name, names)}")
    if not values:
        raise UserError(f"{name} has no values. List at least one.")
    found = tuple(dict.fromkeys(value for given in values for value in _expand(name, given)))
    if len({isinstance(value, str) for value in found}) > 1:
        raise UserError(f"{name} mixes sizes with multiples such as 2x. List one kind.")
    return found


def _expand(name: str, given: object) -> list[Value]:
    word = str(given).strip().lower()
    if name == "array":
        rows, times, cols = word.partition("x")
        if not times:
            raise UserError(f"array = {given!r}: write ROWSxCOLS, such as 8x32.")
        return [f"{SETTINGS['rows'].parse('rows', rows)}x{SETTINGS['cols'].parse('cols', cols)}"]
    knob = SETTINGS[name]
    if not isinstance(given, str):
        return [knob.check(name, given)]
    if name == "window_bytes" and re.fullmatch("[1248]x", word):
        return [word]
    if not isinstance(knob, Number):
        return [knob.parse(name, word)]
    first, dots, last = word.partition("..")
    low, high = knob.parse(name, first), knob.parse(name, last if dots else first)
    if low > high:
        raise UserError(f"{name} = {given!r}: write the smaller end first.")
    doublings = range(math.ceil(math.log2(high / low)))
    return [*(knob.check(name, low * 2**step) for step in doublings), high]


class Space:
    """Every combination of the varied values, on top of one base design."""

    def __init__(self, base: Design, vary: Mapping[str, Sequence[Value]]) -> None:
        self.base = base
        self.vary = {name: tuple(values) for name, values in vary.items()}
        self.shape = tuple(len(values) for values in self.vary.values())
        self.size = math.prod(self.shape)
        self._steps = [_steps(name, values) for name, values in self.vary.items()]
        self._followers = sorted(range(len(vary)), key=lambda a: list(vary)[a] not in _FOLLOWERS)
        self.judge = functools.lru_cache(REMEMBERED)(self._judge)

    def places(self) -> Iterator[Place]:
        return itertools.product(*map(range, self.shape))

    def sample(self, rng: np.random.Generator, count: int) -> list[Place]:
        """The distinct places among `count` uniform draws."""
        indices = rng.integers(self.shape, size=(count, len(self.shape)))
        return list(dict.fromkeys(map(tuple, indices.tolist())))

    def design(self, place: Place) -> Design:
        """The design at `place`. The validator's `UserError` says why if it is illegal."""
        settings: dict[str, Any] = {
            name: values[index]
            for (name, values), index in zip(self.vary.items(), place, strict=True)
        }
        if "array" in settings:
            settings["rows"], settings["cols"] = map(int, settings.pop("array").split("x"))
        if isinstance(window := settings.get("window_bytes"), str):
            widest = max(settings.get(name, getattr(self.base.hardware, name)) for name in _PORTS)
            settings["window_bytes"] = int(window.removesuffix("x")) * widest
        return self.base.replace(**settings)

    def _judge(self, place: Place) -> Design | str:
        """The design at `place`, or why it is illegal."""
        try:
            return self.design(place)
        except UserError as error:
            return str(error)

    def legal_design(self, place: Place) -> Design | None:
        design = self.judge(place)
        return design if isinstance(design, Design) else None

    def find(self, design: Design) -> Place | None:
        """Where `design` is, if it is in this space."""
        settings = axis_settings(design, self.vary)
        if any(settings[name] not in values for name, values in self.vary.items()):
            return None
        place = tuple(values.index(settings[name]) for name, values in self.vary.items())
        return place if self.legal_design(place) == design else None

    def steps(self, place: Place) -> Iterator[Place]:
        """The places one step away along one axis, legal or not."""
        for axis, index in enumerate(place):
            yield from (_moved(place, axis, to) for to in self._steps[axis][index])

    def neighbours(self, place: Place) -> list[Place]:
        """The legal places one step away. A second axis follows where a step alone is illegal."""
        found = (
            step if self.legal_design(step) else self._mended(step, place)
            for step in self.steps(place)
        )
        return [each for each in dict.fromkeys(found) if each]

    def traded(self, place: Place) -> list[Place]:
        """The legal places with other banks of the same size, or another array of as many cells.

        A bank's size suits the macros or it does not, and an array fits the area or it does not, so
        a step of either knob alone often loses.
        """
        found = (
            *self._paired(place, "banks", "scratchpad_kib", 1),
            *self._paired(place, "rows", "cols", -1),
        )
        mended = (each if self.legal_design(each) else self._mended(each, place) for each in found)
        return [each for each in dict.fromkeys(mended) if each]

    def with_other_memories(self, place: Place) -> list[Place]:
        """The legal places with any accumulator, and any number of banks of a power of two."""
        choices = (
            range(len(values)) if name in _MEMORIES else [index]
            for (name, values), index in zip(self.vary.items(), place, strict=True)
        )
        base = self.base.hardware.knobs()

        def has_whole_banks(other: Place) -> bool:
            sizes = base | {n: self.vary[n][i] for n, i in zip(self.vary, other, strict=True)}
            bank_kib, rest = divmod(int(sizes["scratchpad_kib"]), int(sizes["banks"]))
            return not rest and bank_kib.bit_count() == 1

        return list(filter(self.legal_design, filter(has_whole_banks, itertools.product(*choices))))

    def _paired(self, place: Place, first: str, second: str, power: int) -> Iterator[Place]:
        """Each other value of `first`, with `second` changed by the same ratio to this `power`."""
        if not {first, second} <= self.vary.keys():
            return
        leader, follower = map(list(self.vary).index, (first, second))
        leading, following = self.vary[first], self.vary[second]
        for to, value in enumerate(leading):
            ratio = Fraction(int(value), int(leading[place[leader]]))
            wanted = int(following[place[follower]]) * ratio**power
            if ratio != 1 and wanted in following:
                yield _moved(_moved(place, leader, to), follower, following.index(wanted))

    def _mended(self, step: Place, origin: Place) -> Place | None:
        unmoved = (axis for axis in self._followers if step[axis] == origin[axis])
        followed = (
            _moved(step, axis, to) for axis in unmoved for to in self._steps[axis][step[axis]]
        )
        return next(filter(self.legal_design, followed), None)


def axis_settings(design: Design, vary: Mapping[str, Sequence[Value]]) -> dict[str, Any]:
    """A design's settings, spelt as the axes of `vary` spell them."""
    settings = design.settings()
    if any(isinstance(value, str) for value in vary.get("window_bytes", ())):
        widest = max(settings[name] for name in _PORTS)
        settings["window_bytes"] = f"{settings['window_bytes'] // widest}x"
    if "array" in vary:
        settings["array"] = f"{settings.pop('rows')}x{settings.pop('cols')}"
    return settings


def _steps(name: str, values: Sequence[Any]) -> list[list[int]]:
    """From each value of an axis: to the next ones, and to its half and its double.

    Named choices have no order, so each is one step from all the others.
    """

    def is_step(start: int, end: int) -> bool:
        if isinstance(SETTINGS.get(name), Choice) or abs(start - end) == 1:
            return start != end
        low, high = sorted((values[start], values[end]))
        return not isinstance(low, str) and low > 0 and high == 2 * low

    indices = range(len(values))
    return [[end for end in indices if is_step(start, end)] for start in indices]


def _moved(place: Place, axis: int, index: int) -> Place:
    return (*place[:axis], index, *place[axis + 1 :])
