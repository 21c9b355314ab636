"""Which tensors stay in the scratchpad between stages, and where."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.schedule.choices import StageError
from diastole.compiler.schedule.outline import Margins, size_bytes
from diastole.compiler.schedule.residency import Offer, Residency, Spot, User

SWEEPS = 2
"""After the first, each tensor's place is chosen again, now that its successors have theirs."""


class TensorPolicy(NamedTuple):
    automatic: bool = True
    """Tensors that a schedule does not name stay where that pays."""
    keep_state: bool = True
    """State may stay between runs."""
    spare_banks: int = 0
    """A tensor stays only if it leaves every stage this many."""
    whole_banks: bool = False
    """Each takes the first empty banks that will do, as version 1 of the schedule file expects."""


def place_tensors(
    residency: Residency,
    policy: TensorPolicy,
    on_chip: Mapping[str, bool],
    addresses: Mapping[str, int],
) -> None:
    """`on_chip` says by stage whether its result stays, and `addresses` where, if that is free."""
    outline, graph = residency.outline, residency.outline.graph
    never = {*graph.outputs.values(), *graph.external}
    if not policy.keep_state:
        never.update(graph.persistent)
    named = {n.operands[-1].tensor: n.stage.name for n in outline.nests if n.stage.name in on_chip}
    staying = {tensor: name for tensor, name in named.items() if on_chip[name]}
    for tensor, name in sorted(staying.items(), key=lambda item: item[1] not in addresses):
        block = _Block(residency, tensor)
        if tensor in never or not block.insist(addresses.get(name), policy.whole_banks):
            raise StageError(
                name,
                f"Stage {name!r}: its result of {size_bytes(tensor)} bytes cannot stay on chip. "
                "It is an output, or too few banks are free. Use on_chip = false.",
            )
    free = [tensor for tensor in outline.lifetimes if tensor not in never and tensor not in named]
    free.sort(key=lambda tensor: (tensor not in outline.band_tensors, tensor not in graph.states))
    # In a loop, one tensor may look like no gain as long as the others leave the chip. So they all
    # start on it, and the sweeps take off those that do harm.
    for tensor in free:
        if tensor in outline.band_tensors or (policy.automatic and tensor in graph.states):
            _Block(residency, tensor).insist(None, whole_banks=False)
    blocks = [_Block(residency, tensor) for tensor in free if policy.automatic]
    for block in blocks * SWEEPS:
        block.choose(policy.spare_banks)
    # Of a stage's operand and its result, the first to be placed may have left the other no room.
    for earlier, later in itertools.pairwise(blocks):
        if later.could_replace(earlier):
            later.try_replacing(earlier, policy.spare_banks)


class _Claim(NamedTuple):
    """The first bytes of a block, for some stages."""

    size: int
    stages: range
    users: Sequence[User]


class _Block:
    """A tensor with its margins."""

    def __init__(self, residency: Residency, tensor: ir.Tensor) -> None:
        self.residency, self.tensor = residency, tensor
        outline, hardware = residency.outline, residency.hardware
        self.shares_banks = tensor not in outline.staggered_tensors
        self.grain = hardware.bus_bytes if self.shares_banks else hardware.bank_bytes
        self.before = outline.margins.get(tensor, Margins()).before
        self.size = self._rounded(outline.padded_bytes(tensor))
        self.stages = outline.lifetimes[tensor]
        users = [User(stage, operand, self.before) for stage, operand in outline.uses[tensor]]
        whole = _Claim(self.size, self.stages, users)
        self.claims = self._rolling_claims(users) if tensor in outline.halos else [whole]

    def _rounded(self, size: int) -> int:
        return -(-size // self.grain) * self.grain

    def _rolling_claims(self, users: Sequence[User]) -> list[_Claim]:
        """All of the buffer from its writer to the copy of its halo, and else only that halo."""
        outline, size = self.residency.outline, size_bytes(self.tensor)
        halo_bytes = outline.halos[self.tensor].size_bytes
        *users, source, result = users
        loop = outline.loops_around[result.stage][-1].stages
        inside = [user for user in users if user.stage in loop]
        inside.append(source._replace(touches=range(size - halo_bytes, size)))
        inside.append(result._replace(touches=range(halo_bytes)))
        lead = [user for user in users if user.stage not in loop]
        start, stop = inside[0].stage, result.stage + 1
        return [
            _Claim(self.size, range(start, stop), inside),
            _Claim(self._rounded(halo_bytes), range(self.stages.start, start), lead),
            _Claim(self._rounded(halo_bytes), range(stop, self.stages.stop), ()),
        ]

    def _is_free(self, address: int) -> bool:
        return all(self.residency.is_free(address, size, stages) for size, stages, _ in self.claims)

    def _offers(self, share_banks: bool, first: Sequence[int] = ()) -> list[Offer]:
        residency, (whole, *halos) = self.residency, self.claims
        if not halos:
            return residency.offers(*whole, share_banks, first)
        starts = range(0, residency.hardware.scratchpad_bytes, residency.hardware.bank_bytes)
        offers = []
        for change, address in residency.offers(
            *whole, first=[*first, *filter(self._is_free, starts)]
        ):
            if self._is_free(address):
                for size, stages, users in halos:
                    change += residency.change(residency.mask(address, size), stages, users)
                offers.append(Offer(change, address))
        return [offer for offer in offers if offer.change < math.inf]

    def _take(self, address: int) -> None:
        residency = self.residency
        for claim in self.claims:
            residency.take(address, *claim)
        banks = residency.banks(address, self.size)
        residency.tensors[self.tensor] = Spot(address + self.before, banks)

    def insist(self, address: int | None, whole_banks: bool) -> bool:
        if address is not None and self._is_free(address - self.before):
            self._take(address - self.before)
            return True
        if offers := self._offers(self.shares_banks and not whole_banks):
            self._take((offers[0] if whole_banks else min(offers, key=_change)).address)
        return bool(offers)

    def _release(self) -> int | None:
        """Gives the address that it had."""
        if (spot := self.residency.tensors.pop(self.tensor, None)) is None:
            return None
        for claim in self.claims:
            self.residency.release(spot.address - self.before, *claim)
        return spot.address - self.before

    def could_replace(self, other: "_Block") -> bool:
        residency = self.residency
        is_outside = self.tensor not in residency.tensors and other.tensor in residency.tensors
        may_leave = other.tensor not in residency.outline.band_tensors
        fits = self.size <= residency.hardware.scratchpad_bytes
        return is_outside and may_leave and fits and self.stages.start < other.stages.stop

    def try_replacing(self, other: "_Block", spare_banks: int) -> None:
        before, address = self.residency.total_cycles(), other._release()
        self.choose(spare_banks)
        if address is not None and self.residency.total_cycles() >= before:
            self._release()
            other._take(address)

    def choose(self, spare_banks: int) -> None:
        """Take the best place, or none. Of equal ones it keeps the one that it has."""
        residency = self.residency
        known = [] if (address := self._release()) is None else [address]
        best = min(self._offers(self.shares_banks, known), key=_change, default=None)
        if best and self.tensor in residency.outline.band_tensors:
            self._take(best.address)
        elif best and best.change < 0:
            mask = residency.mask(best.address, self.size)
            most_taken = max((residency.taken[stage] | mask).bit_count() for stage in self.stages)
            if residency.hardware.banks - most_taken >= spare_banks:
                self._take(best.address)


def _change(offer: Offer) -> float:
    return offer.change
