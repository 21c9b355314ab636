"""The programs with which the driver's probe measures a memory.

Each experiment is a short and a long program. The difference in their cycles is that of the extra
work alone, without the start, the fetch and the end.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from diastole.dsa import isa
from diastole.dsa.encoding import encode
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.dsa.registers import BASE_ALIGNMENT
from diastole.sim.timing import time_program

SHORT_ROUNDS, LONG_ROUNDS = 2, 10
_WORKSPACE_BYTES = 2 * BASE_ALIGNMENT
_SHORT_BURST_BEATS = 4
_ROUND_TRIPS = 8
_Transfer = TypeVar("_Transfer", isa.Load, isa.Store)


class Experiment(NamedTuple):
    """Two images, and how much more the second does."""

    images: tuple[bytes, ...]
    beats: int
    """Of its loads, or of its stores if it has no loads."""
    bursts: int
    ideal_cycles: int
    """On a memory of latency 1 that is as fast as the bus."""


@lru_cache(maxsize=4)
def experiments(hardware: Hardware) -> dict[str, Experiment]:
    """The experiments by name. Loads read the workspace's first page, and stores its second."""
    hardware = hardware.with_system(None)
    ideal = hardware.replace(
        paced_bursts=False,
        ordered_bus=False,
        memory_latency=1,
        memory_bytes_per_cycle=hardware.bus_bytes,
    )
    bank_beats = hardware.bank_bytes // hardware.bus_bytes
    most_beats = min(hardware.max_burst_beats, BASE_ALIGNMENT // hardware.bus_bytes, bank_beats)
    long_beats = 1 << most_beats.bit_length() - 1

    def transfer(kind: type[_Transfer], beats: int, counts: tuple[int, int]) -> _Transfer:
        """Runs of one burst each, spread evenly over a page. `counts` is (runs, passes)."""
        page = 0 if kind is isa.Load else 1
        return kind(
            region=isa.Region.WORKSPACE,
            offset=page * BASE_ALIGNMENT,
            register=0,
            limit=_WORKSPACE_BYTES,
            place=isa.Place(page * hardware.bank_bytes, page, 1),
            run_bytes=beats * hardware.bus_bytes,
            beats=beats,
            counts=(*counts, 1),
            strides=(BASE_ALIGNMENT // counts[0], 0, 0),
            place_strides=(0, 0, 0),
            fence=counts == (1, 1),
        )

    def streams(beats: int, *kinds: type[isa.Load] | type[isa.Store]) -> Experiment:
        runs = min(32, BASE_ALIGNMENT // (beats * hardware.bus_bytes))

        def body(rounds: int) -> list[isa.Instruction]:
            return [
                transfer(isa.Load, beats, (runs, rounds))
                if kind is isa.Load
                else transfer(isa.Store, beats, (runs, rounds))
                for kind in kinds
            ]

        return experiment(body, beats, runs)

    def round_trips(rounds: int) -> list[isa.Instruction]:
        """A load and a store of one beat, each of which waits for the other's answer."""
        pair = transfer(isa.Load, 1, (1, 1)), transfer(isa.Store, 1, (1, 1))
        return [isa.Repeat(rounds * _ROUND_TRIPS), *pair, isa.Next((0,) * (isa.REGISTERS - 1))]

    def experiment(
        body: Callable[[int], list[isa.Instruction]], beats: int, bursts: int
    ) -> Experiment:
        def program(machine: Hardware, rounds: int) -> Program:
            sizes = tuple(_WORKSPACE_BYTES if r is isa.Region.WORKSPACE else 0 for r in isa.Region)
            return Program(machine, (*body(rounds), isa.Halt()), sizes, (), (), bytes)

        both = (SHORT_ROUNDS, LONG_ROUNDS)
        short, long = (time_program(program(ideal, rounds)).cycles for rounds in both)
        images = tuple(encode(program(hardware, rounds)).rstrip(b"\0") for rounds in both)
        bursts *= LONG_ROUNDS - SHORT_ROUNDS
        return Experiment(images, bursts * beats, bursts, long - short)

    return {
        "round_trips": experiment(round_trips, 1, _ROUND_TRIPS),
        "long_loads": streams(long_beats, isa.Load),
        "long_stores": streams(long_beats, isa.Store),
        "long_both": streams(long_beats, isa.Load, isa.Store),
        "short_loads": streams(min(_SHORT_BURST_BEATS, max(1, long_beats // 4)), isa.Load),
    }
