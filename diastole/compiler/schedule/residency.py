"""What lies where in the scratchpad, stage by stage, beside the stages' own buffers."""

import copy
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.schedule.outline import Outline
from diastole.compiler.schedule.plan import Capacity
from diastole.compiler.schedule.rough import StageWork
from diastole.dsa.hardware import Hardware

BANK_CYCLES = 1.0
"""What taking a bank for one stage counts for, so that of equal places a shared one wins."""
MOST_SHARED_PLACES = 4
"""How many places in banks that are partly taken are priced for each block."""


class Spot(NamedTuple):
    """Where an operand stays on chip."""

    address: int
    banks: range


class User(NamedTuple):
    """An operand that lies in a block."""

    stage: int
    operand: int
    offset: int = 0
    touches: range | None = None
    """The bytes of the block, if it needs only their banks."""


class Offer(NamedTuple):
    """A place for a block, and by how many cycles it changes the guess for the program."""

    change: float
    address: int


class Residency:
    """Places blocks one by one, each where it is guessed to save most."""

    def __init__(
        self,
        outline: Outline,
        hardware: Hardware,
        traffic_weight: float,
        preloads: bool,
    ) -> None:
        """`preloads` says that constants will be placed too, once the tensors are."""
        self.outline, self.hardware = outline, hardware
        self.work = [StageWork.of(nest, hardware, traffic_weight) for nest in outline.nests]
        self.tensors: dict[ir.Tensor, Spot] = {}
        self.spots: list[list[Spot | None]] = [[None] * len(n.operands) for n in outline.nests]
        """By stage and operand."""
        self.masks = [[0] * len(nest.operands) for nest in outline.nests]
        """The same as masks of banks."""
        self.taken = [0] * len(outline.nests)
        self.blocks: list[list[range]] = [[] for _ in outline.nests]
        """The bytes that are taken during each stage."""
        self.cycles = [0.0] * len(outline.nests)
        """The guess for one run of each stage."""
        self.expects_preloads = preloads
        self._guess(range(len(self.work)))

    def copy(self) -> "Residency":
        """One in which more can be placed, while this one stays as it is."""
        other = copy.copy(self)
        other.tensors, other.taken, other.cycles = dict(self.tensors), [*self.taken], [*self.cycles]
        other.spots, other.masks = [*map(list, self.spots)], [*map(list, self.masks)]
        other.blocks = [*map(list, self.blocks)]
        return other

    def _guess(self, stages: range) -> None:
        for stage in stages:
            runs = self.run_lengths(self.taken[stage])
            self.cycles[stage] = self.work[stage].cycles(
                self.masks[stage], runs, self.expects_preloads
            )

    def total_cycles(self) -> float:
        return sum(a * b for a, b in zip(self.cycles, self.outline.repetitions, strict=True))

    def free_runs(self, stage: int) -> tuple[range, ...]:
        """Shortest first."""
        return _free_runs(self.taken[stage], self.hardware.banks)

    def capacity(self, stage: int) -> Capacity:
        return Capacity(tuple(map(bool, self.masks[stage])), self.run_lengths(self.taken[stage]))

    def run_lengths(self, taken: int) -> tuple[int, ...]:
        return _run_lengths(taken, self.hardware.banks)

    def banks(self, address: int, size: int) -> range:
        bank_bytes = self.hardware.bank_bytes
        return range(address // bank_bytes, (address + size - 1) // bank_bytes + 1)

    def mask(self, address: int, size: int) -> int:
        banks = self.banks(address, size)
        return (1 << len(banks)) - 1 << banks.start

    def offers(
        self,
        size: int,
        stages: range,
        users: Sequence[User],
        share_banks: bool = True,
        first: Sequence[int] = (),
    ) -> list[Offer]:
        """The places for a block that leave every stage enough to run, `first` among them."""
        if size > self.hardware.scratchpad_bytes:
            return []
        addresses = [*first, *self._fresh_addresses(size, stages)]
        if share_banks:
            addresses += itertools.islice(self._shared_addresses(size, stages), MOST_SHARED_PLACES)
        offers = (
            Offer(self.change(self.mask(address, size), stages, users), address)
            for address in dict.fromkeys(addresses)
        )
        return [offer for offer in offers if offer.change < math.inf]

    def _fresh_addresses(self, size: int, stages: range) -> Iterator[int]:
        """In empty banks: near the ends, so that the free banks stay together."""
        hardware, taken = self.hardware, 0
        count = -(-size // hardware.bank_bytes)
        for stage in stages:
            taken |= self.taken[stage]
        runs = sorted(_free_runs(taken, hardware.banks), key=lambda run: run.start)
        starts = [start for run in runs if len(run) >= count for start in (run[0], run[-count])]
        starts.sort(key=lambda start: min(start, hardware.banks - start - count))
        return (start * hardware.bank_bytes for start in dict.fromkeys(starts[:2]))

    def _shared_addresses(self, size: int, stages: range) -> Iterator[int]:
        """Right behind other blocks."""
        hardware = self.hardware
        blocks = {(block.start, block.stop) for stage in stages for block in self.blocks[stage]}
        end = 0
        for start, stop in (*sorted(blocks), (hardware.scratchpad_bytes, 0)):
            if end % hardware.bank_bytes and end + size <= start:
                yield end
            end = max(end, stop)

    def change(self, mask: int, stages: range, users: Sequence[User]) -> float:
        """Of the guess for the program, if a block takes the banks in `mask`."""
        masks: dict[int, list[int]] = {}
        for user in users:
            masks.setdefault(user.stage, list(self.masks[user.stage]))[user.operand] = mask
        change = 0.0
        for stage in stages:
            more = mask & ~self.taken[stage]
            if more or stage in masks:
                runs = self.run_lengths(self.taken[stage] | mask)
                operands = masks.get(stage, self.masks[stage])
                cycles = self.work[stage].cycles(operands, runs, self.expects_preloads)
                change += (cycles - self.cycles[stage]) * self.outline.repetitions[stage]
                change += BANK_CYCLES * more.bit_count()
        return change

    def take(self, address: int, size: int, stages: range, users: Sequence[User]) -> None:
        for stage, operand, offset, touches in users:
            part = (address + touches.start, len(touches)) if touches else (address, size)
            self.spots[stage][operand] = Spot(address + offset, self.banks(*part))
            self.masks[stage][operand] = self.mask(*part)
        mask = self.mask(address, size)
        for stage in stages:
            self.taken[stage] |= mask
            self.blocks[stage].append(range(address, address + size))
        self._guess(stages)

    def release(self, address: int, size: int, stages: range, users: Sequence[User]) -> None:
        for stage, operand, *_ in users:
            self.spots[stage][operand], self.masks[stage][operand] = None, 0
        for stage in stages:
            self.blocks[stage].remove(range(address, address + size))
            self.taken[stage] = 0
            for block in self.blocks[stage]:
                self.taken[stage] |= self.mask(block.start, len(block))
        self._guess(stages)

    def is_free(self, address: int, size: int, stages: range) -> bool:
        inside = 0 <= address <= self.hardware.scratchpad_bytes - size
        blocks = (block for stage in stages for block in self.blocks[stage])
        return inside and not any(b.start < address + size and address < b.stop for b in blocks)


@functools.lru_cache(maxsize=4096)
def _free_runs(taken: int, banks: int) -> tuple[range, ...]:
    groups = itertools.groupby(range(banks), key=lambda bank: taken >> bank & 1)
    runs = [list(members) for used, members in groups if not used]
    return tuple(sorted((range(run[0], run[-1] + 1) for run in runs), key=len))


@functools.lru_cache(maxsize=4096)
def _run_lengths(taken: int, banks: int) -> tuple[int, ...]:
    return tuple(map(len, _free_runs(taken, banks)))
