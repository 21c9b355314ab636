"""Which tensors stay in the scratchpad between stages, and in which banks."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Begin, Graph, Stage
from diastole.compiler.nest.nest import Nest, Use
from diastole.compiler.schedule.plan import DOUBLE, SINGLE, Room
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import BANDWIDTH_STEPS, Hardware

GOOD_TILE_PASSES = 8
WORKING_BYTES = 4096
"""The smallest scratchpad, in which every stage can run. So much stays free, in one piece."""


def lifetimes(graph: Graph) -> dict[ir.Tensor, range]:
    """The stages during which each written tensor must keep its value."""
    first: dict[ir.Tensor, int] = {}
    last: dict[ir.Tensor, int] = {}
    loops: list[tuple[int, set[ir.Tensor]]] = []
    number = 0
    for item in graph.items:
        if isinstance(item, Stage):
            # The rows of a stack must outlast the stages that come before theirs in the loop.
            stacked = loops and item.target.is_moving
            first.setdefault(item.out, loops[-1][0] if stacked else number)
            used = {item.out, *(ref.tensor for ref in item.refs if ref.tensor in first)}
            last.update(dict.fromkeys(used, number))
            for _, touched in loops:
                touched |= used
            number += 1
        elif isinstance(item, Begin):
            loops.append((number, set()))
        else:
            start, touched = loops.pop()
            last.update({tensor: number - 1 for tensor in touched if first[tensor] < start})
    starts = sorted(first.items(), key=lambda item: item[1])
    return {tensor: range(start, last[tensor] + 1) for tensor, start in starts}


def size_bytes(tensor: ir.Tensor) -> int:
    return tensor.size * tensor.dtype.size_bytes


class Residency:
    """Places tensors greedily, as long as each stage keeps the banks that it needs to stream."""

    def __init__(self, graph: Graph, nests: Sequence[Nest], hardware: Hardware) -> None:
        self.graph, self.nests, self.hardware = graph, nests, hardware
        self.lifetimes = lifetimes(graph)
        self.banks: dict[ir.Tensor, range] = {}
        self._taken = [0] * len(nests)

    def choose(
        self, automatic: bool, constraints: Mapping[str, bool], spare_banks: int = 0
    ) -> None:
        """`constraints` says by stage whether its result stays. The others do if `automatic`."""
        wished = {s.out: s.name for s in self.graph.stages if s.name in constraints}
        outputs = {*self.graph.outputs.values(), *self.graph.external}
        for tensor, name in wished.items():
            if constraints[name] and (tensor in outputs or not self._place(tensor, None)):
                raise UserError(
                    f"Stage {name!r}: its result of {size_bytes(tensor)} bytes cannot stay on "
                    "chip. It is an output, or too few banks are free. Use on_chip = false."
                )
        if automatic:
            for tensor in sorted(self.lifetimes, key=lambda t: t not in self.graph.states):
                if tensor not in outputs and tensor not in wished:
                    self._place(tensor, spare_banks)

    def free_runs(self, stage: int) -> list[range]:
        """Shortest first."""
        return sorted(self._runs(self._taken[stage]), key=len)

    def room(self, stage: int) -> Room:
        resident = tuple(operand.tensor in self.banks for operand in self.nests[stage].operands)
        return Room(resident, tuple(map(len, self.free_runs(stage))))

    def _runs(self, taken: int) -> list[range]:
        groups = itertools.groupby(range(self.hardware.banks), key=lambda bank: taken >> bank & 1)
        runs = [list(banks) for used, banks in groups if not used]
        return [range(run[0], run[-1] + 1) for run in runs]

    def _place(self, tensor: ir.Tensor, spare_banks: int | None) -> bool:
        """With no `spare_banks` the user insists, and only a working space must be left."""
        count = -(-size_bytes(tensor) // self.hardware.bank_bytes)
        stages = self.lifetimes[tensor]
        if count >= self.hardware.banks:
            return False
        taken = 0
        for stage in stages:
            taken |= self._taken[stage]
        starts = [
            s for run in self._runs(taken) if len(run) >= count for s in (run[0], run[-count])
        ]
        # Near the ends, so that the free banks stay together.
        starts.sort(key=lambda start: min(start, self.hardware.banks - start - count))
        for start in starts[:2]:
            mask = (1 << count) - 1 << start
            if all(self._leaves_room(stage, tensor, mask, spare_banks) for stage in stages):
                self.banks[tensor] = range(start, start + count)
                for stage in stages:
                    self._taken[stage] |= mask
                return True
        return False

    def _leaves_room(self, stage: int, tensor: ir.Tensor, mask: int, spare: int | None) -> bool:
        runs = self._runs(self._taken[stage] | mask)
        if max(map(len, runs), default=0) * self.hardware.bank_bytes < WORKING_BYTES:
            return False
        if spare is None:
            return True
        wants = self._wants(stage, tensor)
        if _shortage(wants.values(), runs) + spare <= 0:
            return True
        # With few banks, staying may still beat streaming, as long as the array is kept fed.
        feeding = [want for use, want in wants.items() if use[0] in (Use.STREAMED, Use.STATIONARY)]
        rest = [(1, 1)] * min(len(wants) - len(feeding), 2)
        before = _shortage(self._wants(stage, None).values(), self._runs(self._taken[stage]))
        return (
            _shortage(feeding + rest, runs) + spare <= 0
            and _shortage(wants.values(), runs) < before
        )

    def _wants(self, stage: int, also: ir.Tensor | None) -> dict[tuple[Use, int], tuple[int, int]]:
        """The banks and the depth of each pool that the stage would like, were `also` resident."""
        nest, hardware = self.nests[stage], self.hardware
        sizes: dict[tuple[Use, int], int] = {}
        for operand in nest.operands:
            if operand.tensor not in self.banks and operand.tensor is not also:
                size = operand.size_bytes(math.prod(nest.loops[n].extent for n in operand.loops))
                once = isinstance(operand.tensor, ir.Constant) and size <= hardware.bank_bytes
                key = operand.use, SINGLE if once else DOUBLE
                sizes[key] = sizes.get(key, 0) + size
        # A tile must be worth several passes of the array, and outlast the memory's latency.
        passes = GOOD_TILE_PASSES * hardware.rows * hardware.cols
        good_bytes = max(
            passes, 2 * hardware.memory_latency * hardware.bandwidth_steps // BANDWIDTH_STEPS
        )
        return {
            key: (-(-min(size, good_bytes) // hardware.bank_bytes), key[1])
            for key, size in sizes.items()
        }


def _shortage(wants: Collection[tuple[int, int]], runs: Sequence[range]) -> int:
    """How many more banks some pools would need."""
    lacking_pairs = sum(banks for banks, depth in wants if depth == DOUBLE)
    lacking_pairs -= sum(len(run) // 2 for run in runs)
    return max(sum(banks * depth for banks, depth in wants) - sum(map(len, runs)), lacking_pairs)
