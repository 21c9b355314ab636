"""What lies where in the scratchpad, stage by stage, beside the stages' own buffers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Nest
from diastole.compiler.schedule.outline import Margins, Outline, size_bytes
from diastole.compiler.schedule.plan import Capacity
from diastole.compiler.schedule.rough import StageWork
from diastole.dsa.errors import UserError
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


class Offer(NamedTuple):
    """A place for a block, and by how many cycles it changes the guess for the program."""

    change: float
    address: int


class Residency:
    """Places blocks one by one, each where it is guessed to save most."""

    def __init__(
        self, outline: Outline, hardware: Hardware, work_of: Callable[[Nest], StageWork]
    ) -> None:
        self.outline, self.hardware = outline, hardware
        self.work = [work_of(nest) for nest in outline.nests]
        self.tensors: dict[ir.Tensor, Spot] = {}
        self.spots: list[list[Spot | None]] = [[None] * len(n.operands) for n in outline.nests]
        """By stage and operand."""
        self.masks = [[0] * len(nest.operands) for nest in outline.nests]
        """The same as masks of banks."""
        self.taken = [0] * len(outline.nests)
        self.blocks: list[list[range]] = [[] for _ in outline.nests]
        """The bytes that are taken during each stage."""
        self.cycles = [
            work.cycles(masks, (hardware.banks,))
            for work, masks in zip(self.work, self.masks, strict=True)
        ]
        """The guess for one run of each stage."""

    @property
    def total_cycles(self) -> float:
        return sum(map(math.prod, zip(self.cycles, self.outline.repetitions, strict=True)))

    def free_runs(self, stage: int) -> tuple[range, ...]:
        """Shortest first."""
        return _free_runs(self.taken[stage], self.hardware.banks)

    def capacity(self, stage: int) -> Capacity:
        return Capacity(tuple(map(bool, self.masks[stage])), self._run_lengths(self.taken[stage]))

    def _run_lengths(self, taken: int) -> tuple[int, ...]:
        return _run_lengths(taken, self.hardware.banks)

    def banks(self, address: int, size: int) -> range:
        bank_bytes = self.hardware.bank_bytes
        return range(address // bank_bytes, (address + size - 1) // bank_bytes + 1)

    def mask(self, address: int, size: int) -> int:
        banks = self.banks(address, size)
        return (1 << len(banks)) - 1 << banks.start

    def offers(
        self, size: int, stages: range, users: Sequence[User], share_banks: bool = True
    ) -> list[Offer]:
        """The places for a block that leave every stage enough to run."""
        if size > self.hardware.scratchpad_bytes:
            return []
        addresses = [*self._fresh_addresses(size, stages)]
        if share_banks:
            addresses += itertools.islice(self._shared_addresses(size, stages), MOST_SHARED_PLACES)
        offers = (
            Offer(self._change(self.mask(address, size), stages, users), address)
            for address in addresses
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

    def _change(self, mask: int, stages: range, users: Sequence[User]) -> float:
        masks: dict[int, list[int]] = {}
        for user in users:
            masks.setdefault(user.stage, list(self.masks[user.stage]))[user.operand] = mask
        change = 0.0
        for stage in stages:
            more = mask & ~self.taken[stage]
            if more or stage in masks:
                runs = self._run_lengths(self.taken[stage] | mask)
                cycles = self.work[stage].cycles(masks.get(stage, self.masks[stage]), runs)
                change += (cycles - self.cycles[stage]) * self.outline.repetitions[stage]
                change += BANK_CYCLES * more.bit_count()
        return change

    def take(self, address: int, size: int, stages: range, users: Sequence[User]) -> None:
        banks, mask = self.banks(address, size), self.mask(address, size)
        for stage, operand, offset in users:
            self.spots[stage][operand] = Spot(address + offset, banks)
            self.masks[stage][operand] = mask
        for stage in stages:
            self.taken[stage] |= mask
            self.blocks[stage].append(range(address, address + size))
            runs = self._run_lengths(self.taken[stage])
            self.cycles[stage] = self.work[stage].cycles(self.masks[stage], runs)


@functools.lru_cache(maxsize=4096)
def _free_runs(taken: int, banks: int) -> tuple[range, ...]:
    groups = itertools.groupby(range(banks), key=lambda bank: taken >> bank & 1)
    runs = [list(members) for used, members in groups if not used]
    return tuple(sorted((range(run[0], run[-1] + 1) for run in runs), key=len))


@functools.lru_cache(maxsize=4096)
def _run_lengths(taken: int, banks: int) -> tuple[int, ...]:
    return tuple(map(len, _free_runs(taken, banks)))


class TensorPolicy(NamedTuple):
    automatic: bool = True
    """Tensors that `on_chip` does not name stay where that pays."""
    keep_state: bool = True
    """State may stay between runs."""
    spare_banks: int = 0
    """A tensor stays only if it leaves every stage this many."""
    whole_banks: bool = False
    """Each takes the first empty banks that will do, as version 1 of the schedule file expects."""


def place_tensors(residency: Residency, on_chip: Mapping[str, bool], policy: TensorPolicy) -> None:
    """`on_chip` says by stage whether its result stays."""
    outline, graph = residency.outline, residency.outline.graph
    never = {*graph.outputs.values(), *graph.external}
    if not policy.keep_state:
        never.update(graph.persistent)
    named = {n.operands[-1].tensor: n.stage.name for n in outline.nests if n.stage.name in on_chip}
    tensors = list(named) if policy.whole_banks else []
    tensors += sorted(
        (tensor for tensor in outline.lifetimes if not (policy.whole_banks and tensor in named)),
        key=lambda t: (t not in outline.band_tensors, t not in graph.states, outline.uses[t][:1]),
    )
    for tensor in (tensor for tensor in tensors if tensor in named and on_chip[named[tensor]]):
        if tensor in never or not _place(residency, tensor, policy, insist=True):
            raise UserError(
                f"Stage {named[tensor]!r}: its result of {size_bytes(tensor)} bytes cannot stay on "
                "chip. It is an output, or too few banks are free. Use on_chip = false."
            )
    for tensor in tensors:
        may_stay = policy.automatic or tensor in outline.band_tensors
        if may_stay and tensor not in never and tensor not in named:
            _place(residency, tensor, policy, insist=False)


def _place(residency: Residency, tensor: ir.Tensor, policy: TensorPolicy, insist: bool) -> bool:
    outline, word_bytes = residency.outline, residency.hardware.bus_bytes
    before = outline.margins.get(tensor, Margins()).before
    size = -(-outline.padded_bytes(tensor) // word_bytes) * word_bytes
    stages = outline.lifetimes[tensor]
    users = [User(stage, operand, before) for stage, operand in outline.uses[tensor]]
    offers = residency.offers(size, stages, users, share_banks=not policy.whole_banks)
    if not offers:
        return False
    best = offers[0] if policy.whole_banks else min(offers, key=lambda offer: offer.change)
    if not insist:
        mask = residency.mask(best.address, size)
        most_taken = max((residency.taken[stage] | mask).bit_count() for stage in stages)
        if best.change >= 0 or residency.hardware.banks - most_taken < policy.spare_banks:
            return False
    residency.take(best.address, size, stages, users)
    residency.tensors[tensor] = Spot(best.address + before, residency.banks(best.address, size))
    return True
