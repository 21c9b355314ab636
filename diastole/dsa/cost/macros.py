"""SRAM macros, and the cheapest way to build a memory from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Macro:
    """One SRAM of a library, or one shape of an FPGA's block RAM."""

    name: str
    words: int
    bits: int
    ports: int
    area_um2: float
    access_ns: float
    read_pj: float
    write_pj: float
    leakage_uw: float
    mask_bits: int = 0
    """The fewest bits that a write can enable. Zero means whole words only."""
    min_period_ns: float = 0
    falling_edge: bool = False
    """Its access time counts from the clock's falling edge, half a cycle late."""


@dataclass(frozen=True)
class Tiling:
    """A memory as columns of macros side by side. An access wakes one macro in each column."""

    columns: tuple[tuple[Macro, ...], ...]
    area_um2: float
    access_ns: float
    read_pj: float
    write_pj: float
    leakage_uw: float

    @property
    def macros(self) -> tuple[Macro, ...]:
        return tuple(macro for column in self.columns for macro in column)

    def period_ns(self, after_ns: float) -> float:
        """The shortest cycle, if the logic behind its outputs takes `after_ns`."""
        return max(
            max(
                macro.min_period_ns, (macro.access_ns + after_ns) * (2 if macro.falling_edge else 1)
            )
            for macro in self._kinds
        )

    @cached_property
    def _kinds(self) -> frozenset[Macro]:
        return frozenset(self.macros)


def tile(
    macros: Iterable[Macro], words: int, bits: int, ports: int, mask_bits: int = 0
) -> Tiling | None:
    """The tiling of least area, or None if no macro has the ports.

    `mask_bits` is how many bits each write enable covers. A macro that cannot mask so finely holds
    only that many bits of each word.
    """
    by_width: dict[int, list[Macro]] = {}
    for macro in macros:
        if macro.ports >= ports:
            by_width.setdefault(writable_bits(macro, bits, mask_bits), []).append(macro)
    if not by_width:
        return None
    stacks = []
    for width in by_width:
        wide_enough = [each for other in by_width if other >= width for each in by_width[other]]
        chosen = _cover(words, [(macro.words, macro.area_um2) for macro in wide_enough])
        stacks.append((width, tuple(wide_enough[index] for index in chosen)))
    offers = [(width, sum(macro.area_um2 for macro in stack)) for width, stack in stacks]
    columns = tuple(stacks[index][1] for index in _cover(bits, offers))
    used = [macro for column in columns for macro in column]
    return Tiling(
        columns,
        area_um2=sum(macro.area_um2 for macro in used),
        access_ns=max(macro.access_ns for macro in used),
        read_pj=sum(max(macro.read_pj for macro in column) for column in columns),
        write_pj=sum(max(macro.write_pj for macro in column) for column in columns),
        leakage_uw=sum(macro.leakage_uw for macro in used),
    )


def writable_bits(macro: Macro, bits: int, mask_bits: int) -> int:
    """How much of `macro`'s width serves a word of `bits` that is written `mask_bits` at a time."""
    fine_enough = macro.mask_bits and mask_bits % macro.mask_bits == 0
    return macro.bits if fine_enough or not 0 < mask_bits < bits else min(macro.bits, mask_bits)


def _cover(needed: int, offers: list[tuple[int, float]]) -> list[int]:
    """Indices, with repeats, of the cheapest (size, cost) offers whose sizes reach `needed`."""
    cheapest: dict[int, int] = {}
    for index, (size, cost) in enumerate(offers):
        if size not in cheapest or cost < offers[cheapest[size]][1]:
            cheapest[size] = index
    # Far from the end of a long memory, the offer with the best cost per unit always wins.
    bulk = min(cheapest, key=lambda size: offers[cheapest[size]][1] / size)
    bulk_count = max(0, (needed - 2 * max(cheapest)) // bulk)
    needed -= bulk_count * bulk
    remainders, frontier = {needed}, {needed}
    while frontier:
        frontier = {left - size for left in frontier for size in cheapest if left > size}
        frontier -= remainders
        remainders |= frontier
    best: dict[int, tuple[float, int]] = {}
    for left in sorted(remainders):
        best[left] = min(
            (offers[index][1] + (best[left - size][0] if left > size else 0), size)
            for size, index in cheapest.items()
        )
    chosen = [cheapest[bulk]] * bulk_count
    while needed > 0:
        size = best[needed][1]
        chosen.append(cheapest[size])
        needed -= size
    return chosen
